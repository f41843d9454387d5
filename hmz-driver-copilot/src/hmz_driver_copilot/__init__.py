"""The hmz driver for GitHub Copilot CLI."""
