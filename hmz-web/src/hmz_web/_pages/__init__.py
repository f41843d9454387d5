"""The function behind each route."""
