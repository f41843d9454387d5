"""Runs on the worktree's machine, with Python 3.8 or later and only the standard library."""
