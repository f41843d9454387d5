"""The hmz prompt: pick, watch, steer and resume flows in the terminal.

It uses only `hmz.sdk` and the event stream, and imports Textual only when it opens.
"""
