"""Scripted agents and environments for testing hmz flows, and the demo."""
