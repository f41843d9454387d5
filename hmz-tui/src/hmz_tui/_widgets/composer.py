"""The one input, with its history and the suggestions under it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from textual import events
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.message import Message
from textual.widgets import Static

from hmz_tui._widgets.editor import Editor
from hmz_tui._widgets.picker import Picker
from hmz_tui._widgets.text import cell, styled

_FOLDED = re.compile(r"\[paste \d+: \d+ lines?\]")
_LONGEST_UNFOLDED = 2_000


class Suggestion(NamedTuple):
    text: str
    description: str = ""
    is_whole: bool = True
    """Whether Enter may send it, or there is more to type."""


class Composer(Vertical):
    @dataclass
    class Sent(Message):
        text: str

    def __init__(
        self, suggest: Callable[[str], Sequence[Suggestion]], history: Callable[[], Sequence[str]]
    ) -> None:
        super().__init__()
        self.editor = _Input(self)
        self._menu: Picker[Suggestion] = Picker(self._row)
        self._menu.can_focus = self._menu.display = False
        self._suggest = suggest
        self._history = history
        self._steps_back = 0
        self._draft = ""
        self._quiet_at: str | None = None

    def compose(self) -> ComposeResult:
        with Horizontal():
            yield Static("> ")
            yield self.editor
        yield self._menu

    @property
    def is_suggesting(self) -> bool:
        return bool(self._menu.items)

    def offer(self) -> None:
        """Bring the suggestions up to date."""
        text = self.editor.text
        if text != self._quiet_at:
            self._quiet_at = None
        suggestions = self._suggest(text) if self._quiet_at is None else []
        if list(suggestions) != list(self._menu.items):
            self._menu.show(suggestions)
            self._menu.display = bool(suggestions)

    def give_back(self, text: str) -> None:
        """Return what could not be sent, before whatever has been typed since."""
        self._put_quietly("\n".join(filter(None, (text, self.editor.whole_text))))

    def complete(self) -> None:
        self.offer()
        if chosen := self._menu.current:
            self.editor.put(f"{chosen.text} ")

    def send(self) -> None:
        self.offer()
        chosen = self._menu.current
        if chosen and not chosen.is_whole:
            self.complete()
            return
        text = self.editor.whole_text
        if chosen:
            # With nothing typed it is an agent's option: the space keeps it from being a command.
            text = chosen.text if text else f" {chosen.text}"
        self.post_message(self.Sent(text))
        self.editor.empty()
        self._steps_back = 0

    def on_text_area_changed(self) -> None:
        self.offer()

    def on_picker_picked(self, event: Picker.Picked) -> None:
        event.stop()
        self.send()

    def on_key(self, event: events.Key) -> None:
        if event.key == "escape" and self.is_suggesting and self.editor.text:
            event.stop()
            self._quiet_at = self.editor.text
            self.offer()

    def on_editor_left(self, event: Editor.Left) -> None:
        if self.is_suggesting:
            self._menu.action_move(event.direction)
            return
        history, steps = self._history(), self._steps_back - event.direction
        if 0 <= steps <= len(history):
            if self._steps_back == 0:
                self._draft = self.editor.whole_text
            self._steps_back = steps
            self._put_quietly(history[-steps] if steps else self._draft)

    def _put_quietly(self, text: str) -> None:
        self.editor.put(text)
        self._quiet_at = self.editor.text or None

    def _row(self, suggestion: Suggestion, width: int) -> Content:
        if not suggestion.description:
            return cell(suggestion.text, width)
        column = min(max(len(one.text) for one in self._menu.items) + 2, width // 2)
        return cell(suggestion.text, column) + styled(suggestion.description, "dim")


class _Input(Editor):
    """A long paste is folded into a mark, which stands for it until it is sent."""

    ACTIONS: ClassVar[dict[str, str]] = Editor.ACTIONS | {"tab": "complete"}

    def __init__(self, composer: Composer) -> None:
        super().__init__()
        self._composer = composer
        self._pastes: dict[str, str] = {}

    @property
    def whole_text(self) -> str:
        return _FOLDED.sub(lambda mark: self._pastes.get(mark[0], mark[0]), self.text)

    def empty(self) -> None:
        self.put("")
        self._pastes.clear()

    def shown_as(self, text: str) -> str:
        if len(text) <= _LONGEST_UNFOLDED:
            return super().shown_as(text)
        lines = len(text.splitlines())
        mark = f"[paste {len(self._pastes) + 1}: {lines} line{'s' * (lines != 1)}]"
        self._pastes[mark] = text
        return mark

    def action_complete(self) -> None:
        self._composer.complete()

    def enter(self) -> None:
        # At once, or keys that come right behind Enter would be sent with it.
        self._composer.send()
