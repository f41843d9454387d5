"""The hmz driver for Kimi Code."""
