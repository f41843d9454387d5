"""The hmz prompt: pick, watch, steer and resume flows in the terminal."""
