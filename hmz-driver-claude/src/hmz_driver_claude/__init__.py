"""The hmz driver for Claude Code."""
