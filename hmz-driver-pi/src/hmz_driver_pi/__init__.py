"""The hmz driver for pi and oh-my-pi, over their RPC mode."""
