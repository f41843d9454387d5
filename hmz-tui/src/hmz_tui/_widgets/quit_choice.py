"""The panel that asks what becomes of the run when the prompt closes."""

from typing import ClassVar, Literal, TypeAlias

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Static

from hmz_tui._widgets.panel import Panel
from hmz_tui._widgets.picker import Picker
from hmz_tui._widgets.text import cell, styled

Choice: TypeAlias = Literal["leave", "stop"]

_ROWS: dict[Choice, tuple[str, str]] = {
    "leave": ("Leave it going", "Its questions wait, and `hmz attach` comes back to it"),
    "stop": ("Stop it", "It cleans up first"),
}


class QuitChoice(Panel[Choice]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+d", "stop")]

    hint = "↑↓ choose · enter quits · ctrl+d stops it and quits · esc stays"

    def __init__(self) -> None:
        super().__init__()
        self._choices: Picker[Choice] = Picker(
            lambda choice, _: cell(_ROWS[choice][0], 16) + styled(_ROWS[choice][1], "dim"), empty=""
        )
        self._choices.show(list(_ROWS), 0)

    def compose(self) -> ComposeResult:
        yield Static(styled("The run is still going", "bold"), classes="heading")
        yield self._choices

    def on_picker_picked(self) -> None:
        self.close(self._choices.current)

    def action_stop(self) -> None:
        self.close("stop")
