"""The hmz driver for DeepSeek Harness, over the JSON-RPC of its SDK."""
