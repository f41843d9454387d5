"""The hmz driver for Codex."""
