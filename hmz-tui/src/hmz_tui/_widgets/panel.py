"""The base of the lists and forms that replace the input until they have a result."""

import asyncio
from typing import ClassVar, Generic, TypeVar

from textual.binding import Binding, BindingType
from textual.containers import Vertical

_Result = TypeVar("_Result")


class Panel(Vertical, Generic[_Result]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "cancel")]

    hint = ""

    def __init__(self) -> None:
        super().__init__()
        self.outcome: asyncio.Future[_Result | None] = asyncio.get_running_loop().create_future()

    def take_focus(self) -> None:
        next((one for one in self.query("*") if one.can_focus), self).focus()

    def close(self, result: _Result | None) -> None:
        if not self.outcome.done():
            self.outcome.set_result(result)

    def action_cancel(self) -> None:
        self.close(None)
