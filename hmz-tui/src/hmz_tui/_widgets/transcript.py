"""The transcript widget. Only visible lines are wrapped, so a long transcript is no slower."""

import re
from bisect import bisect_right
from functools import lru_cache

from rich.console import Console
from rich.text import Text
from textual.content import Content
from textual.widget import Widget

from hmz.plugins import strip_control_codes
from hmz_tui._scrollback import MAX_LINES, Line
from hmz_tui._view import RunView
from hmz_tui._widgets.text import cell, styled, styled_row

_LINE_PREFIX = re.compile(r"[●✻■>?!·] | *")
_WHEEL_ROWS = 3
_CONSOLE = Console()


class TranscriptView(Widget):
    def __init__(self, view: RunView) -> None:
        super().__init__()
        self._view = view
        self._session: int | None = None
        self._bottom: tuple[int, int] | None = None
        """While scrolled back: the last visible line's serial, and how many of its rows are cut."""

    def show(self, view: RunView, session: int | None) -> None:
        self._view, self._session = view, session
        self.follow()

    def follow(self) -> None:
        self._bottom = None
        self.refresh()

    def page(self, direction: int) -> None:
        self._scroll_back(-direction * max(self.size.height - 2, 1))

    def on_mouse_scroll_up(self) -> None:
        self._scroll_back(_WHEEL_ROWS)

    def on_mouse_scroll_down(self) -> None:
        self._scroll_back(-_WHEEL_ROWS)

    def render(self) -> Content:
        lines, height = self._lines(), self.size.height
        index, hidden = self._position(lines)
        rows = [styled("↓ more below · page down", "dim")] if self._bottom else self._draft_rows()
        while index >= 0 and len(rows) < height:
            wrapped = self._rows(lines[index])
            visible = wrapped[: max(len(wrapped) - hidden, 1)]
            rows[:0] = [styled_row(row, lines[index].style) for row in visible]
            index, hidden = index - 1, 0
        return Content("\n").join(rows[-height:])

    def _lines(self) -> list[Line]:
        scrollback = self._view.scrollback
        lines = scrollback.lines(self._view.source(self._session))
        if scrollback.written > MAX_LINES:
            lines.insert(0, Line(0, "· Earlier lines are in `hmz runs show`.", "dim", None))
        return lines

    def _rows(self, line: Line) -> tuple[str, ...]:
        return _wrapped(line.text, self.size.width)

    def _position(self, lines: list[Line]) -> tuple[int, int]:
        if self._bottom is None or not lines:
            return len(lines) - 1, 0
        serial, hidden = self._bottom
        index = bisect_right(lines, serial, key=lambda line: line.serial) - 1
        return max((index, hidden), self._first_page(lines), key=lambda at: (at[0], -at[1]))

    def _first_page(self, lines: list[Line]) -> tuple[int, int]:
        room = self.size.height - 1
        for index, line in enumerate(lines):
            room -= len(self._rows(line))
            if room <= 0:
                return index, -room
        return len(lines) - 1, 0

    def _scroll_back(self, rows: int) -> None:
        if not (lines := self._lines()):
            return
        index, hidden = self._position(lines)
        hidden += rows
        while index > 0 and hidden >= len(self._rows(lines[index])):
            index, hidden = index - 1, hidden - len(self._rows(lines[index]))
        while hidden < 0 and index < len(lines) - 1:
            index, hidden = index + 1, hidden + len(self._rows(lines[index + 1]))
        self._bottom = lines[index].serial, max(hidden, 0)
        if self._position(lines) == (len(lines) - 1, 0):
            self._bottom = None
        self.refresh()

    def _draft_rows(self) -> list[Content]:
        """Render the text still streaming: in full for one session, or a row each for several."""
        (width, height), roles = self.size, self._view.working()
        drafts = {
            session: text
            for session, text in sorted(self._view.drafts().items())
            if self._session in (None, session)
        }
        if self._session is not None or len(roles) == 1:
            lines = [
                line
                for text in drafts.values()
                for line in strip_control_codes(f"● {text.strip()}")
                .replace("\n", "\n  ")
                .split("\n")
            ]
            rows = [row for line in lines[-height:] for row in _wrapped(line.expandtabs(4), width)]
            return [styled(row) for row in rows[-height:]]
        shown = []
        for session, text in list(drafts.items())[: height // 3]:
            who = f"● [{roles.get(session, '')}#{session}] "
            shown.append(cell(who + text[-max(width - len(who), 1) :], width))
        return shown


@lru_cache(maxsize=512)
def _wrapped(text: str, width: int) -> tuple[str, ...]:
    """Wrap with a hanging indent, so that an agent's text cannot pass for a line of hmz's own."""
    if text.isascii() and len(text) <= width:
        return (text,)
    match = _LINE_PREFIX.match(text)
    prefix = match[0][: width // 2] if match else ""
    rows = Text(text[len(prefix) :]).wrap(_CONSOLE, max(width - len(prefix), 2), overflow="fold")
    return tuple((" " * len(prefix) if at else prefix) + row.plain for at, row in enumerate(rows))
