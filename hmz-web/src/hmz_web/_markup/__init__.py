"""Turning untrusted text into HTML. Nothing else marks a string as safe."""
