"""Finds the project's and the user's hmz flows."""
