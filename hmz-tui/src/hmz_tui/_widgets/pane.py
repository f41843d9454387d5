"""A run on the screen: its transcript, the monitor and the status line."""

import time

from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content
from textual.widgets import Static

from hmz.sdk.display import count, dollars
from hmz_tui._view import Branch, RunView
from hmz_tui._widgets.picker import Picker
from hmz_tui._widgets.text import ACCENT, cell, sentence, status_cell, styled
from hmz_tui._widgets.transcript import TranscriptView

_SPINNER = "·✢✶✻✶✢"
_BEATS_A_SECOND = 4
_ONE_CONVERSATION = 2


class RunPane(Vertical):
    def __init__(self, view: RunView) -> None:
        super().__init__()
        self.view = view
        self.session: int | None = None
        """The session that the transcript is narrowed to."""
        self.transcript = TranscriptView(view)
        self.monitor: Picker[Branch] = Picker(self._row, empty="Nothing has run yet.")
        self.monitor.can_focus = self.monitor.has_pointer = self.monitor.display = False
        self._status = Static()
        self._drawn = (-1, -1)
        self._beat = 0

    def compose(self) -> ComposeResult:
        yield self.transcript
        yield self.monitor
        yield self._status

    @property
    def is_monitoring(self) -> bool:
        return self.monitor.has_pointer

    def show(self, view: RunView, session: int | None = None) -> None:
        self.view, self.session, self._beat = view, session, 0
        self.transcript.show(view, session)

    def set_monitoring(self, is_on: bool) -> None:
        self.monitor.can_focus = self.monitor.has_pointer = is_on
        self._draw_monitor()
        if is_on:
            self.monitor.focus()

    def catch_up(self, state: str) -> None:
        """Draw what has changed. `state` says why a live run is not at work, if it is not."""
        now = self.view.changes, self.view.scrollback.written
        if now != self._drawn:
            self._drawn = now
            self.transcript.refresh()
        if (beat := int(time.monotonic() * _BEATS_A_SECOND)) != self._beat:
            self._beat = beat
            self._draw_monitor()
            self._draw_status(state)

    def on_picker_picked(self) -> None:
        if branch := self.monitor.current:
            self.show(self.view, branch.session)
        self.set_monitoring(False)

    def _draw_monitor(self) -> None:
        monitor, is_live = self.monitor, self.view.is_live
        branches = self.view.branches() if is_live or self.is_monitoring else []
        # Each resumption has a root of its own, and only the last says how much is going on.
        root = max((i for i, one in enumerate(branches) if not one.guide), default=0)
        monitor.display = self.is_monitoring or len(branches) - root > _ONE_CONVERSATION
        if self.is_monitoring and (pointed := monitor.current):
            wanted = pointed.call, pointed.session
            at = [i for i, one in enumerate(branches) if (one.call, one.session) == wanted]
        else:
            working = self.view.working() if self.session is None else [self.session]
            at = [i for i, one in enumerate(branches) if one.session in working]
        if monitor.display:
            monitor.show(branches, at[0] if at else len(branches) - 1)

    def _draw_status(self, state: str) -> None:
        view, line = self.view, Content()
        if view.is_live:
            mark = "✻" if state else _SPINNER[self._beat % len(_SPINNER)]
            spend = f" · {view.spend()}"
            names = " > ".join(view.chain()) + (f" {state}" if state else "")
            room = max(self.size.width - len(spend) - 2, self.size.width // 2)
            names = names if len(names) <= room else f"…{names[1 - room :]}"
            line = sentence(f"{mark} {names}", ACCENT) + styled(spend, "dim")
        if line != self._status.content:
            self._status.update(line, layout=False)

    def _row(self, branch: Branch, width: int) -> Content:
        is_shown = branch.session is not None and branch.session == self.session
        name = styled(branch.guide, "dim") + styled(branch.label, "underline" if is_shown else "")
        amounts = f"{dollars(branch.cost):>8} {count(branch.output_tokens):>6} tokens"
        room = max(min(width - len(amounts) - 10, 60), 8)
        name = name.truncate(room, ellipsis=True, pad=True)
        return name + " " + status_cell(branch.status) + cell(amounts, len(amounts), "dim")
