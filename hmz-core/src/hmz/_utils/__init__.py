"""Helpers for text, tasks, threads, processes and shell lines, which know nothing about hmz."""
