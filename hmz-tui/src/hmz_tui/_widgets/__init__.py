"""The prompt's Textual widgets."""
