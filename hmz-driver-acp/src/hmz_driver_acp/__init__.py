"""The hmz driver for Qwen Code, opencode and any other Agent Client Protocol CLI."""
