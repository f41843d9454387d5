"""A run on the screen: its transcript, the monitor and the status line."""

import time

from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content
from textual.widgets import Static

from hmz.sdk.display import count
from hmz_tui._view import RunView, TreeRow
from hmz_tui._widgets.picker import Picker
from hmz_tui._widgets.text import ACCENT, cell, status_cell, styled, styled_row
from hmz_tui._widgets.transcript import TranscriptView

_SPINNER = "·✢✶✻✶✢"
_TICKS_PER_SECOND = 4
# One call and one session. The monitor only opens by itself for a larger tree.
_SIMPLE_RUN_ROWS = 2


class RunPane(Vertical):
    def __init__(self, view: RunView) -> None:
        super().__init__()
        self.view = view
        self.session: int | None = None
        """The session that the transcript is filtered to, if any."""
        self.transcript = TranscriptView(view)
        self.monitor: Picker[TreeRow] = Picker(self._row, empty="Nothing has run yet.")
        self.monitor.can_focus = self.monitor.shows_selection = self.monitor.display = False
        self._status = Static()
        self._drawn_version = (-1, -1)
        self._tick = 0

    def compose(self) -> ComposeResult:
        yield self.transcript
        yield self.monitor
        yield self._status

    @property
    def is_monitoring(self) -> bool:
        return self.monitor.shows_selection

    def show(self, view: RunView, session: int | None = None) -> None:
        self.view, self.session, self._tick = view, session, 0
        self.transcript.show(view, session)

    def set_monitoring(self, is_on: bool) -> None:
        self.monitor.can_focus = self.monitor.shows_selection = is_on
        self._draw_monitor()
        if is_on:
            self.monitor.focus()

    def update_from_view(self, state: str) -> None:
        """Redraw what has changed. `state` is empty, or says why a live run is not working."""
        now = self.view.changes, self.view.scrollback.written
        if now != self._drawn_version:
            self._drawn_version = now
            self.transcript.refresh()
        if (tick := int(time.monotonic() * _TICKS_PER_SECOND)) != self._tick:
            self._tick = tick
            self._draw_monitor()
            self._draw_status(state)

    def on_picker_picked(self) -> None:
        if tree_row := self.monitor.current:
            self.show(self.view, tree_row.session)
        self.set_monitoring(False)

    def _draw_monitor(self) -> None:
        monitor, is_live = self.monitor, self.view.is_live
        tree_rows = self.view.tree_rows() if is_live or self.is_monitoring else []
        # Each resume adds a root. Only the last one's rows reflect what is running now.
        root = max((i for i, one in enumerate(tree_rows) if not one.tree_prefix), default=0)
        monitor.display = self.is_monitoring or len(tree_rows) - root > _SIMPLE_RUN_ROWS
        if self.is_monitoring and (selected := monitor.current):
            wanted = selected.call, selected.session
            at = [i for i, one in enumerate(tree_rows) if (one.call, one.session) == wanted]
        else:
            working = self.view.working() if self.session is None else [self.session]
            at = [i for i, one in enumerate(tree_rows) if one.session in working]
        if monitor.display:
            monitor.show(tree_rows, at[0] if at else len(tree_rows) - 1)

    def _draw_status(self, state: str) -> None:
        view, line = self.view, Content()
        if view.is_live:
            mark = "✻" if state else _SPINNER[self._tick % len(_SPINNER)]
            spend = f" · {view.spend()}"
            names = " > ".join(view.call_chain()) + (f" {state}" if state else "")
            room = max(self.size.width - len(spend) - 2, self.size.width // 2)
            names = names if len(names) <= room else f"…{names[1 - room :]}"
            line = styled_row(f"{mark} {names}", ACCENT) + styled(spend, "dim")
        if line != self._status.content:
            self._status.update(line, layout=False)

    def _row(self, tree_row: TreeRow, width: int) -> Content:
        is_shown = tree_row.session is not None and tree_row.session == self.session
        name = styled(tree_row.tree_prefix, "dim") + styled(
            tree_row.label, "underline" if is_shown else ""
        )
        amounts = f"{tree_row.cost:>8} {count(tree_row.output_tokens):>6} tokens"
        room = max(min(width - len(amounts) - 10, 60), 8)
        name = name.truncate(room, ellipsis=True, pad=True)
        return name + " " + status_cell(tree_row.status) + cell(amounts, len(amounts), "dim")
