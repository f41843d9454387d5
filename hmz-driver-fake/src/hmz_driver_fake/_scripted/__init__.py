"""The `fake` CLI: an agent that does real work, by following the script in its prompt."""
