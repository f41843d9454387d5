"""Text and task helpers that know nothing about hmz."""
