"""Deciding who may make a request."""
