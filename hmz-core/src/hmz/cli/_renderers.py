"""The two observers of `hmz exec`."""

import asyncio
import time
from typing import Any

from hmz.cli._output import Output
from hmz.plugins import events
from hmz.sdk.display import Transcript, spent_of

_ERASE_LINE = "\r\x1b[2K"
_REDRAW_SECONDS = 0.5


class JsonRenderer:
    def __init__(self, output: Output) -> None:
        self._output = output

    def __call__(self, event: events.Event) -> None:
        self._output.json(event.to_json())


class TerminalRenderer:
    """The transcript and, on a terminal, one live line under it."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._transcript = Transcript()
        self._calls: dict[int, str] = {}
        self._usage: dict[str, Any] = {}
        self._began = 0.0
        self._redrawing: asyncio.TimerHandle | None = None
        self._is_paused = False

    def __call__(self, event: events.Event) -> None:
        output = self._output
        text = "".join(f"{output.paint(*line)}\n" for line in self._transcript.lines(event))
        if output.is_terminal:
            self._follow(event)
            if text or isinstance(event, events.RunEnded):
                output.write(f"{_ERASE_LINE}{text}{self._live_line()}")
        elif text:
            output.write(text)

    def pause(self, is_paused: bool) -> None:
        """Keep the last line clear while the person types on it."""
        self._is_paused = is_paused
        if self._output.is_terminal:
            self._output.write(_ERASE_LINE + self._live_line())

    def _follow(self, event: events.Event) -> None:
        match event:
            case events.RunStarted():
                self._usage, self._began = event.usage, time.monotonic() - event.usage["duration"]
                self._redraw()
            case events.Spent():
                self._usage = event.total
            case events.CallStarted():
                self._calls[event.call] = event.ref.rpartition(":")[2]
            case events.CallEnded():
                self._calls.pop(event.call, None)
            case events.RunEnded() if self._redrawing:
                self._redrawing.cancel()
                self._redrawing = None

    def _redraw(self) -> None:
        self._redrawing = asyncio.get_running_loop().call_later(_REDRAW_SECONDS, self._redraw)
        if not self._is_paused:
            self._output.write(_ERASE_LINE + self._live_line())

    def _live_line(self) -> str:
        started = self._transcript.started
        if started is None or self._redrawing is None or self._is_paused:
            return ""
        newest = [self._calls[next(reversed(self._calls))]] if len(self._calls) > 1 else []
        usage = {**self._usage, "duration": time.monotonic() - self._began}
        line = f"… {' > '.join([started.name, *newest])} · {spent_of(usage, started.budget)}"
        # A line that wrapped could not be erased.
        return self._output.paint(line[: self._output.width - 1], "dim")
