"""The `hmz new` command. It works without pytest installed."""
