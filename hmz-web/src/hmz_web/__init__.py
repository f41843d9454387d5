"""`hmz web`: look over, answer, steer and start runs in a browser."""
