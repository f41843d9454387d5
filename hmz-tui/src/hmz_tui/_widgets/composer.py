"""The main input, with its history and the suggestions under it."""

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

_PASTE_PLACEHOLDER = re.compile(r"\[paste \d+: \d+ lines?\]")
_MAX_INLINE_PASTE = 2_000


class Suggestion(NamedTuple):
    text: str
    description: str = ""
    is_complete: bool = True
    """Whether Enter sends it. If False, Enter only completes it, since there is more to type."""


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
        self._dismissed_text: str | None = None
        """Suggestions stay hidden for as long as the input holds this text."""

    def compose(self) -> ComposeResult:
        with Horizontal():
            yield Static("> ")
            yield self.editor
        yield self._menu

    @property
    def is_suggesting(self) -> bool:
        return bool(self._menu.items)

    def update_suggestions(self) -> None:
        text = self.editor.text
        if text != self._dismissed_text:
            self._dismissed_text = None
        suggestions = self._suggest(text) if self._dismissed_text is None else []
        if list(suggestions) != list(self._menu.items):
            self._menu.show(suggestions)
            self._menu.display = bool(suggestions)

    def restore(self, text: str) -> None:
        """Put text that could not be sent back in the input, before anything typed since."""
        self._put_without_suggestions("\n".join(filter(None, (text, self.editor.expanded_text))))

    def complete(self) -> None:
        self.update_suggestions()
        if chosen := self._menu.current:
            self.editor.put(f"{chosen.text} ")

    def send(self) -> None:
        self.update_suggestions()
        chosen = self._menu.current
        if chosen and not chosen.is_complete:
            self.complete()
            return
        text = self.editor.expanded_text
        if chosen:
            # With no input, this is an option of a question. The space stops it being a command.
            text = chosen.text if text else f" {chosen.text}"
        self.post_message(self.Sent(text))
        self.editor.reset()
        self._steps_back = 0

    def on_text_area_changed(self) -> None:
        self.update_suggestions()

    def on_picker_picked(self, event: Picker.Picked) -> None:
        event.stop()
        self.send()

    def on_key(self, event: events.Key) -> None:
        if event.key == "escape" and self.is_suggesting and self.editor.text:
            event.stop()
            self._dismissed_text = self.editor.text
            self.update_suggestions()

    def on_editor_passed_edge(self, event: Editor.PassedEdge) -> None:
        if self.is_suggesting:
            self._menu.action_move(event.direction)
            return
        history, steps = self._history(), self._steps_back - event.direction
        if 0 <= steps <= len(history):
            if self._steps_back == 0:
                self._draft = self.editor.expanded_text
            self._steps_back = steps
            self._put_without_suggestions(history[-steps] if steps else self._draft)

    def _put_without_suggestions(self, text: str) -> None:
        self.editor.put(text)
        self._dismissed_text = self.editor.text or None

    def _row(self, suggestion: Suggestion, width: int) -> Content:
        if not suggestion.description:
            return cell(suggestion.text, width)
        column = min(max(len(one.text) for one in self._menu.items) + 2, width // 2)
        return cell(suggestion.text, column) + styled(suggestion.description, "dim")


class _Input(Editor):
    """Shows a long paste as a short placeholder, which is expanded when the text is sent."""

    ACTIONS: ClassVar[dict[str, str]] = Editor.ACTIONS | {"tab": "complete"}

    def __init__(self, composer: Composer) -> None:
        super().__init__()
        self._composer = composer
        self._pastes: dict[str, str] = {}

    @property
    def expanded_text(self) -> str:
        return _PASTE_PLACEHOLDER.sub(
            lambda placeholder: self._pastes.get(placeholder[0], placeholder[0]), self.text
        )

    def reset(self) -> None:
        self.put("")
        self._pastes.clear()

    def display_text(self, text: str) -> str:
        if len(text) <= _MAX_INLINE_PASTE:
            return super().display_text(text)
        lines = len(text.splitlines())
        placeholder = f"[paste {len(self._pastes) + 1}: {lines} line{'s' * (lines != 1)}]"
        self._pastes[placeholder] = text
        return placeholder

    def action_complete(self) -> None:
        self._composer.complete()

    def enter(self) -> None:
        # Send directly, not through a message, or keys typed just after Enter would be included.
        self._composer.send()
