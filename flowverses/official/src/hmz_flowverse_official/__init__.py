"""The flows that hmz ships."""
