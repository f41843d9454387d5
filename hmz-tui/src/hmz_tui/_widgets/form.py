"""A form: one row for each field, with its help or its error beside it."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, TypeVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Button, Static

from hmz_tui._fields import Field, FormError
from hmz_tui._widgets.editor import Editor
from hmz_tui._widgets.panel import Panel
from hmz_tui._widgets.text import ACCENT, cell, styled

_Result = TypeVar("_Result")
_MAX_LABEL_WIDTH = 24


class Form(Panel[_Result]):
    """Has a button for each action, which returns the result or raises `FormError`.

    The first action is the default.
    """

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,shift+tab", "step(-1)"),
        Binding("down,tab", "step(1)"),
        Binding("left", "step_button(-1)"),
        Binding("right", "step_button(1)"),
        Binding("ctrl+s", "submit"),
    ]

    def __init__(
        self,
        title: str,
        about: str,
        fields: Sequence[Field],
        actions: Mapping[str, Callable[[Mapping[str, str]], _Result]],
        problems: Mapping[str, str] | None = None,
        *,
        start_at: str | None = None,
    ) -> None:
        super().__init__()
        self.hint = f"↑↓ move · ←→ choose · enter next · ctrl+s {next(iter(actions)).lower()}"
        self.hint += " · esc back"
        self._heading = styled(title, "bold") + styled(f" · {about}", "dim")
        width = min(max((len(field.label) for field in fields), default=0), _MAX_LABEL_WIDTH)
        self._rows = [_Row(field, width) for field in fields]
        self._actions = actions
        self._buttons = [Button(Content(f"[ {one} ]"), name=one, compact=True) for one in actions]
        self._focus_order: list[Widget] = [*(row.control for row in self._rows), *self._buttons]
        self._problem = Static(classes="problem")
        self._first_row = next((row for row in self._rows if row.field.key == start_at), None)
        self._show_problems(problems or {})

    def compose(self) -> ComposeResult:
        yield Static(self._heading, classes="heading")
        with _Rows(can_focus=False):
            section = ""
            for row in self._rows:
                if row.field.section != section:
                    section = row.field.section
                    yield Static(styled(section, "bold"))
                yield row
        with Vertical(classes="foot"):
            yield self._problem
            yield Horizontal(*self._buttons)

    def take_focus(self) -> None:
        if self._first_row:
            self._first_row.control.focus()
        else:
            super().take_focus()

    def action_step(self, direction: int) -> None:
        if self.app.focused in self._focus_order:
            at = self._focus_order.index(self.app.focused) + direction
            # `focus()` is deferred, so a quick second arrow key would start from the same field.
            self.screen.set_focus(
                self._focus_order[at % len(self._focus_order)], scroll_visible=False
            )

    def action_step_button(self, direction: int) -> None:
        if self.app.focused in self._buttons[::-direction][1:]:
            self.action_step(direction)

    def action_submit(self, name: str | None = None) -> None:
        action = self._actions[name or next(iter(self._actions))]
        try:
            self.close(action({row.field.key: row.control.text.strip() for row in self._rows}))
        except FormError as error:
            self._show_problems(error.problems)
            if wrong := [row for row in self._rows if row.field.key in error.problems]:
                wrong[0].control.focus()
                self.call_after_refresh(wrong[0].scroll_visible, animate=False)

    def on_editor_passed_edge(self, event: Editor.PassedEdge) -> None:
        self.action_step(event.direction)

    def on_editor_entered(self) -> None:
        if self._rows[-1].control.has_focus:
            self.action_submit()
        else:
            self.action_step(1)

    def on_button_pressed(self, event: Button.Pressed) -> None:
        self.action_submit(event.button.name)

    def _show_problems(self, problems: Mapping[str, str]) -> None:
        others = dict(problems)
        for row in self._rows:
            row.show_problem(others.pop(row.field.key, None))
        self._problem.update(styled("\n".join(f"! {text}" for text in others.values()), "red"))
        self._problem.display = bool(others)


class _Rows(VerticalScroll, inherit_bindings=False):
    """The arrow keys are for moving between fields, not for scrolling."""


class _Row(Horizontal):
    def __init__(self, field: Field, width: int) -> None:
        super().__init__()
        self.field = field
        self.control = (
            Editor(field.value, field.placeholder)
            if field.choices is None
            else _Choice(field.choices, field.value)
        )
        self._name_cell = cell(field.label, width) + "  "
        self._label = Static("  " + self._name_cell, classes="label")
        self._note = Static()

    def compose(self) -> ComposeResult:
        yield self._label
        yield Vertical(self.control, self._note)

    def show_problem(self, problem: str | None) -> None:
        notes = [styled(f"! {problem}", "red")] if problem else []
        notes += [styled(self.field.help, "dim")] if self.field.help else []
        self._note.update(Content("\n").join(notes))
        self._note.display = bool(notes)

    def on_descendant_focus(self) -> None:
        self._label.update(styled("> ", ACCENT) + self._name_cell.stylize("bold"))
        if isinstance(self.parent, _Rows) and self is self.parent.query(_Row).first():
            self.parent.scroll_home(animate=False)
        else:
            self.scroll_visible(animate=False)

    def on_descendant_blur(self) -> None:
        self._label.update("  " + self._name_cell)


class _Choice(Widget, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left", "cycle(-1)"),
        Binding("right,space", "cycle(1)"),
        Binding("enter", "enter"),
    ]

    def __init__(self, choices: Mapping[str, str], value: str) -> None:
        super().__init__()
        self.text = value if value in choices else next(iter(choices))
        self._choices = choices

    def render(self) -> Content:
        return Content("  ").join(
            styled(f"●\xa0{label}") if value == self.text else styled(f"○\xa0{label}", "dim")
            for value, label in self._choices.items()
        )

    def action_cycle(self, direction: int) -> None:
        values = list(self._choices)
        self.text = values[(values.index(self.text) + direction) % len(values)]
        self.refresh()

    def action_enter(self) -> None:
        self.post_message(Editor.Entered())

    def on_key(self, event: events.Key) -> None:
        """Select the first choice that starts with the typed letter, such as y for yes."""
        for value, label in self._choices.items():
            if event.is_printable and label.startswith(event.character or ""):
                self.text = value
                self.refresh()
                return
