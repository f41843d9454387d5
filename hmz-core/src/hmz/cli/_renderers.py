"""The observers that print a run for `hmz exec`: as JSON lines, or as a transcript."""

from hmz.cli._output import Output
from hmz.plugins import events
from hmz.sdk.display import Transcript


class JsonRenderer:
    """Prints each event as one line of JSON."""

    def __init__(self, output: Output) -> None:
        self._output = output

    def __call__(self, event: events.Event) -> None:
        self._output.json(event.to_json())


class TranscriptRenderer:
    """Prints the transcript and, on a terminal, a live status line under it."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._transcript = Transcript()
        self._status_line = None
        if output.is_terminal:
            # It imports rich, which piped output does not need.
            from hmz.cli._status_line import StatusLine

            self._status_line = StatusLine(output.console)

    def __call__(self, event: events.Event) -> None:
        if self._status_line:
            self._status_line.update(event)
        for text, style in self._transcript.lines(event):
            self._output.line(text, style)

    def pause(self, is_paused: bool) -> None:
        """Hide the status line while the person types on that row, or show it again."""
        if self._status_line:
            self._status_line.set_hidden(is_paused)
