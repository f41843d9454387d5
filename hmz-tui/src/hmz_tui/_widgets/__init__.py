"""What the prompt is drawn with."""
