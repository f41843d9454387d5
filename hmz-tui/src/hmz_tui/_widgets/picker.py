"""A selectable list. Only visible rows are drawn, so it can be updated many times a second."""

from collections.abc import Callable, Sequence
from typing import ClassVar, Generic, TypeVar

from textual import events
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.geometry import Size
from textual.message import Message
from textual.widget import Widget

from hmz_tui._widgets.text import ACCENT, styled

_Item = TypeVar("_Item")


class Picker(Widget, Generic[_Item], can_focus=True):
    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "move(-1)"),
        Binding("down", "move(1)"),
        Binding("home", "move(-1000000)"),
        Binding("end", "move(1000000)"),
        Binding("enter", "pick"),
    ]

    class Picked(Message):
        pass

    class Moved(Message):
        pass

    def __init__(self, row: Callable[[_Item, int], Content], *, empty: str = "") -> None:
        """`row(item, width)` renders one item. `empty` is shown when there are no items."""
        super().__init__()
        self.items: Sequence[_Item] = ()
        self.index = 0
        self.shows_selection = True
        self._row = row
        self._empty = empty
        self._top = 0

    @property
    def current(self) -> _Item | None:
        return self.items[self.index] if self.items else None

    def show(self, items: Sequence[_Item], index: int = 0) -> None:
        is_resized = len(items) != len(self.items)
        self.items, self.index = items, max(min(index, len(items) - 1), 0)
        self.refresh(layout=is_resized)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self.items) or 1

    def render(self) -> Content:
        if not self.items:
            return styled(f"  {self._empty}", "dim")
        width, height = self.size
        has_overflow = len(self.items) > height > 1
        height -= has_overflow
        self._top = max(min(self._top, self.index, len(self.items) - height), 0)
        self._top = max(self._top, self.index - height + 1)
        rows = []
        for index, item in enumerate(self.items[self._top : self._top + height], self._top):
            row = self._row(item, width - 2).truncate(max(width - 2, 1), ellipsis=True)
            is_selected = self.shows_selection and index == self.index
            rows.append(styled("> ", ACCENT) + row.stylize("bold") if is_selected else "  " + row)
        if has_overflow:
            above, below = self._top, len(self.items) - self._top - height
            more = [f"{arrow} {n} more" for arrow, n in (("↑", above), ("↓", below)) if n]
            rows.append(styled("  " + " · ".join(more), "dim"))
        return Content("\n").join(rows)

    def action_move(self, rows: int) -> None:
        self.show(self.items, self.index + rows)
        self.post_message(self.Moved())

    def action_pick(self) -> None:
        if self.items:
            self.post_message(self.Picked())

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) is not None:
            is_overflow_row = len(self.items) > self.size.height == offset.y + 1
            self.action_move(self._top + offset.y - self.index)
            if not is_overflow_row:
                self.action_pick()

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-1)

    def on_mouse_scroll_down(self) -> None:
        self.action_move(1)
