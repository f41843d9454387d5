"""A text area that grows with its content."""

from dataclasses import dataclass
from typing import ClassVar

from textual import events
from textual.binding import Binding
from textual.message import Message
from textual.widgets import TextArea

from hmz.plugins import strip_control_codes
from hmz_tui._widgets.text import styled


class Editor(TextArea):
    ACTIONS: ClassVar[dict[str, str]] = {
        **{binding.key: binding.action for binding in Binding.make_bindings(TextArea.BINDINGS)},
        **dict.fromkeys(("ctrl+j", "shift+enter", "alt+enter"), "new_line"),
        "enter": "enter",
    }

    class Entered(Message):
        pass

    @dataclass
    class PassedEdge(Message):
        """An arrow key went past the first line (-1) or the last (1)."""

        direction: int

    def __init__(self, text: str = "", placeholder: str = "") -> None:
        super().__init__(strip_control_codes(text), compact=True, highlight_cursor_line=False)
        self.placeholder = styled(placeholder)
        self.cursor_blink = False
        self.match_cursor_bracket = False

    def on_mount(self) -> None:
        self.move_cursor(self.document.end)

    def put(self, text: str) -> None:
        self.load_text(self.display_text(text))
        self.move_cursor(self.document.end)

    def display_text(self, text: str) -> str:
        return strip_control_codes(text)

    def enter(self) -> None:
        self.post_message(self.Entered())

    async def on_key(self, event: events.Key) -> None:
        # Handle keys here: bindings run later, so a letter could overtake an earlier backspace.
        if action := self.ACTIONS.get(event.key):
            event.stop()
            event.prevent_default()
            await self.run_action(action)

    def action_enter(self) -> None:
        row, column = self.cursor_location
        if self.document[row][:column].endswith("\\"):
            self.replace("\n", (row, column - 1), (row, column))
        else:
            self.enter()

    def on_paste(self, event: events.Paste) -> None:
        event.stop()
        event.prevent_default()
        self._insert_at_cursor(
            self.display_text(event.text.replace("\r\n", "\n").replace("\r", "\n"))
        )

    def action_new_line(self) -> None:
        self._insert_at_cursor("\n")

    def action_cursor_up(self, select: bool = False) -> None:
        if select or not self.navigator.is_first_wrapped_line(self.cursor_location):
            super().action_cursor_up(select)
        else:
            self.post_message(self.PassedEdge(-1))

    def action_cursor_down(self, select: bool = False) -> None:
        if select or not self.navigator.is_last_wrapped_line(self.cursor_location):
            super().action_cursor_down(select)
        else:
            self.post_message(self.PassedEdge(1))

    def _insert_at_cursor(self, text: str) -> None:
        self.replace(text, *self.selection, maintain_selection_offset=False)
