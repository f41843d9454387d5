"""The observers that print a run for `hmz exec`: as JSON lines, a transcript or only the result."""

import json
import os
import sys

from hmz.cli._output import Output
from hmz.plugins import events
from hmz.sdk.display import Transcript


class JsonRenderer:
    """Prints each event as one line of JSON."""

    def __init__(self, output: Output) -> None:
        self._output = output

    def __call__(self, event: events.Event) -> None:
        self._output.json(event.to_json())


class ResultRenderer:
    """Prints only what the flow returned: text as it is, and anything else as JSON."""

    def __init__(self, output: Output) -> None:
        self._output = output
        # Point stdout at stderr meanwhile, so that a flow's threads and children cannot add to it.
        self._stdout = os.dup(1)
        os.dup2(2, 1)

    def __call__(self, event: events.Event) -> None:
        if not isinstance(event, events.RunEnded):
            return
        sys.stdout.flush()
        os.dup2(self._stdout, 1)
        os.close(self._stdout)
        if event.status != "done":
            return
        result = event.result
        text = result if isinstance(result, str) else json.dumps(result)
        if self._output.is_terminal:
            self._output.line(text.removesuffix("\n"))
        else:
            self._output.write(text.removesuffix("\n") + "\n")


class TranscriptRenderer:
    """Prints the transcript and, on a terminal, a live status line under it.

    It prints only the result of a run that is quiet. A resumed run takes that from its record.
    """

    def __init__(self, output: Output) -> None:
        self._output = output
        self._transcript = Transcript()
        self._result: ResultRenderer | None = None
        self._status_line = None
        if output.is_terminal:
            # It imports rich, which piped output does not need.
            from hmz.cli._status_line import StatusLine

            self._status_line = StatusLine(output.console)

    def __call__(self, event: events.Event) -> None:
        if isinstance(event, events.RunStarted) and event.quiet:
            self._result = ResultRenderer(self._output)
        if self._result:
            self._result(event)
            return
        if self._status_line:
            self._status_line.update(event)
        for text, style in self._transcript.lines(event):
            self._output.line(text, style)

    def is_quiet(self) -> bool:
        return self._result is not None

    def pause(self, is_paused: bool) -> None:
        """Hide the status line while the person types on that row, or show it again."""
        if self._status_line:
            self._status_line.set_hidden(is_paused)
