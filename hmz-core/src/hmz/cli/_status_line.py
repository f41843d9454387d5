"""The live line under the transcript of `hmz exec`: the current call, and what has been spent."""

import asyncio
import time
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.text import Text

from hmz.plugins import events
from hmz.sdk.display import brief, spent_of
from hmz.sdk.display._tables import single_line

_REFRESH_SECONDS = 0.5
_NAME_WIDTH = 40


class StatusLine:
    """Shown from `RunStarted` to `RunEnded`. What is printed on `console` appears above it."""

    def __init__(self, console: Console) -> None:
        self._run: events.RunStarted | None = None
        self._call_names: dict[int, str] = {}
        self._usage: dict[str, Any] = {}
        self._is_priced = True
        self._started_at = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._is_hidden = False
        self._live = Live(
            console=console,
            # NonBlockingOutput must be written to from the event loop, not from rich's thread.
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            get_renderable=self._render,
        )

    def update(self, event: events.Event) -> None:
        self._is_priced = self._is_priced and not events.is_unpriced(event)
        match event:
            case events.RunStarted():
                self._run, self._usage = event, event.usage
                self._started_at = time.monotonic() - event.usage["duration"]
                self._live.start()
                # rich hides the cursor, which would stay hidden if hmz were killed or suspended.
                self._live.console.show_cursor()
                self._refresh_periodically()
            case events.Spent():
                self._usage = event.total
            case events.CallStarted():
                self._call_names[event.call] = event.label or event.ref.rpartition(":")[2]
            case events.CallEnded():
                self._call_names.pop(event.call, None)
            case events.RunEnded() if self._timer:
                self._timer.cancel()
                self._live.stop()

    def set_hidden(self, is_hidden: bool) -> None:
        self._is_hidden = is_hidden
        if self._live.is_started:
            self._live.refresh()

    def _refresh_periodically(self) -> None:
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(_REFRESH_SECONDS, self._refresh_periodically)
        if not self._is_hidden:
            self._live.refresh()

    def _render(self) -> Text:
        if self._run is None or self._is_hidden:
            return Text()
        names = [self._run.name]
        if len(self._call_names) > 1:
            names.append(brief(next(reversed(self._call_names.values())), _NAME_WIDTH))
        usage = {**self._usage, "duration": time.monotonic() - self._started_at}
        spent = spent_of(usage, self._run.limits, priced=self._is_priced)
        line = f"… {' > '.join(names)} · {spent}"
        text = Text(single_line(line), "dim", no_wrap=True)
        # Leave room for the terminal to echo ^C: a line that wrapped could not be erased.
        text.truncate(self._live.console.width - len("^C "), overflow="ellipsis")
        return text
