"""The panels of `/flow` and `/runs`."""

import time
from collections.abc import Sequence
from typing import ClassVar, Literal, TypeAlias

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widgets import Static

from hmz.sdk import FlowEntry, RunSummary
from hmz.sdk.display import brief, cost_of
from hmz_tui._widgets.panel import Panel
from hmz_tui._widgets.picker import Picker
from hmz_tui._widgets.text import cell, status_cell, styled

RunAction: TypeAlias = Literal["open", "resume"]


class FlowList(Panel[FlowEntry]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left,shift+tab", "switch_place(-1)"),
        Binding("right,tab", "switch_place(1)"),
    ]

    hint = "←→ places · ↑↓ flows · enter sets it up, or copies it here · esc back"

    def __init__(
        self, places: Sequence[str], entries: Sequence[FlowEntry], start: FlowEntry | None
    ) -> None:
        super().__init__()
        self._places = places
        self._entries = entries
        self._start = start or (entries[0] if entries else None)
        self._place = self._start.place if self._start else places[0]
        self._tabs = Static(classes="heading")
        self._flows: Picker[FlowEntry] = Picker(
            self._row, empty="No flows here yet. Choose one from another place, then Copy here."
        )
        self._detail = Static(classes="detail")

    def compose(self) -> ComposeResult:
        yield self._tabs
        yield self._flows
        yield self._detail

    def on_mount(self) -> None:
        self.action_switch_place(0)

    def action_switch_place(self, direction: int) -> None:
        places = self._places
        self._place = places[(places.index(self._place) + direction) % len(places)]
        tabs = [
            styled(f" @{place} ", "reverse" if place == self._place else "dim") for place in places
        ]
        self._tabs.update(styled("Flows  ", "bold") + Content(" ").join(tabs))
        here = [entry for entry in self._entries if entry.place == self._place]
        self._flows.show(here, here.index(self._start) if self._start in here else 0)
        self.on_picker_moved()

    def on_picker_moved(self) -> None:
        entry, detail = self._flows.current, Content()
        if entry and entry.problem:
            detail = styled(entry.problem, "red")
        elif entry:
            shadow_note = (
                f" (${entry.name} runs the one in an earlier place.)" if entry.shadowed else ""
            )
            detail = styled(entry.description + shadow_note, "dim")
        self._detail.update(detail)

    def on_picker_picked(self) -> None:
        if (entry := self._flows.current) and not entry.problem:
            self.close(entry)

    def _row(self, entry: FlowEntry, width: int) -> Content:
        column = min(max(len(one.name) for one in self._flows.items) + 2, width // 2)
        about = ("does not load", "red") if entry.problem else (entry.description, "dim")
        return cell(entry.name, column) + styled(*about)


class RunList(Panel[tuple[RunAction, RunSummary]]):
    """A list of runs. Enter chooses `action` for the selected run."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("r", "choose('resume')")]

    def __init__(
        self, title: str, runs: Sequence[RunSummary], action: RunAction, index: int = 0
    ) -> None:
        super().__init__()
        self.hint = f"↑↓ runs · enter {action}s{' · r resumes' * (action == 'open')} · esc back"
        self._title = title
        self._action = action
        self._runs: Picker[RunSummary] = Picker(_run_row, empty="Nothing has run yet.")
        self._runs.show(runs, index)
        self._detail = Static(classes="detail")

    def compose(self) -> ComposeResult:
        yield Static(styled(self._title, "bold"), classes="heading")
        yield self._runs
        yield self._detail

    def on_mount(self) -> None:
        self.on_picker_moved()

    def on_picker_moved(self) -> None:
        if run := self._runs.current:
            where = f"{run.id} in {run.folder}" if run.folder else run.id
            self._detail.update(styled(f"{where}\n{brief(run.error or run.task)}", "dim"))

    def on_picker_picked(self) -> None:
        self.action_choose(self._action)

    def action_choose(self, action: RunAction) -> None:
        if run := self._runs.current:
            self.close((action, run))


class RunBar(Panel[RunAction], can_focus=True):
    """Replaces the input while a run that has ended is being viewed."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("r", "resume")]

    def __init__(self, run: RunSummary) -> None:
        super().__init__()
        self._run = run
        self._can_resume = run.status not in ("done", "unreadable")
        self.hint = (
            f"page up scrolls · ctrl+t monitor{' · r resumes it' * self._can_resume} · esc back"
        )

    def compose(self) -> ComposeResult:
        run = self._run
        yield Static(styled(f"{run.name}  ", "bold") + styled(f"run {run.id}", "dim"))

    def action_resume(self) -> None:
        if self._can_resume:
            self.close("resume")


def _run_row(run: RunSummary, width: int) -> Content:
    when = time.strftime("%b %d %H:%M", time.localtime(run.at)) if run.at else ""
    cost = f"{cost_of(run.usage['cost'], priced=run.priced):>8}  "
    status = status_cell("waiting" if run.questions else run.status)
    parts = [cell(when, 14, "dim"), status, cell(run.name, 14), styled(cost)]
    return Content().join([*parts, styled(brief(run.task), "dim")])
