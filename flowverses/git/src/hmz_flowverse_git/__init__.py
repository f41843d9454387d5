"""Flows from git repositories, for hmz."""
