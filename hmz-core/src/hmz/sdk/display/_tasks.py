"""A run's tasks: those in its `tasks` artifact, or else its calls."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hmz.plugins import events

_PASSED = ("merged", "done")
_OPENINGS = (events.CallStarted, events.SessionOpened)


@dataclass(kw_only=True)
class Task:
    """One task of a run. `cost` is None if the flow gave none, and too low unless `priced`."""

    id: int | str
    title: str
    status: str
    """The flow's own word, or a call's status, `returned False`, `running` or `crashed`."""
    reason: str = ""
    branch: str = ""
    diffstat: str = ""
    cost: float | None = None
    priced: bool = True
    call: int | None = None
    """The number of the last call that worked on it, if that is known."""

    @property
    def has_passed(self) -> bool:
        return self.status in _PASSED


def listed_tasks(artifacts: Mapping[str, Any], *, priced: bool) -> list[Task]:
    """Return the tasks in `artifacts`, or none if its `tasks` does not follow the convention."""
    entries = artifacts.get("tasks")
    if not isinstance(entries, list):
        return []
    if not all(isinstance(entry, dict) and "status" in entry for entry in entries):
        return []
    return [_listed_task(number, entry, priced) for number, entry in enumerate(entries, 1)]


def _listed_task(number: int, entry: Mapping[str, Any], priced: bool) -> Task:
    words = {
        name: str(entry.get(name) or "")
        for name in ("title", "status", "reason", "branch", "diffstat")
    }
    id, cost = entry.get("id"), entry.get("cost")
    return Task(
        id=id if isinstance(id, int | str) else number,
        cost=cost if isinstance(cost, int | float) else None,
        priced=priced or (words["status"] == "skipped" and not cost),
        call=None,
        **words,
    )


def tally(tasks: Sequence[Task]) -> str:
    """Return text such as `5 of 8 tasks merged (2 failed, 1 skipped)`."""
    counts = Counter(task.status for task in tasks)
    passed = next((status for status in _PASSED if counts[status]), None)
    others = ", ".join(
        f"{number} {status}" for status, number in counts.items() if status != passed
    )
    total = f"{len(tasks)} task{'' if len(tasks) == 1 else 's'}"
    head = f"{counts[passed]} of {total} {passed}" if passed else total
    return f"{head} ({others})" if others else head


def most_urgent(tasks: Sequence[Task], limit: int) -> list[Task]:
    """Return at most `limit` tasks, in order. Those that passed are the first to be left out."""
    kept = sorted(range(len(tasks)), key=lambda index: tasks[index].has_passed)[:limit]
    return [tasks[index] for index in sorted(kept)]


class CallTasks:
    """Makes a task of each outermost labelled call or session. Those with one label are one task.

    A task has the cost of all its calls, over all resumptions, and the status of the last.

    Args:
        unlabelled: Instead, make a task of each call that the run's own flow makes.
    """

    def __init__(self, *, unlabelled: bool = False) -> None:
        self._unlabelled = unlabelled
        self._tasks: dict[str, Task] = {}
        # Each maps what is open to its task, and to whether its own ending is the task's.
        self._calls: dict[int, tuple[Task, bool]] = {}
        self._sessions: dict[int, tuple[Task, bool]] = {}

    @property
    def tasks(self) -> list[Task]:
        return list(self._tasks.values())

    def add(self, event: events.Event) -> None:
        """Update the tasks with the run's next event."""
        if not (self._tasks or isinstance(event, _OPENINGS)):
            return
        match event:
            case events.RunStarted():
                self.interrupt("crashed")
            case events.RunEnded():
                self.interrupt("stopped")
            case events.CallStarted() if event.parent in self._calls:
                self._calls[event.call] = self._calls[event.parent][0], False
            case events.CallStarted() if self._unlabelled and event.parent is not None:
                name = event.ref.rpartition(":")[2]
                self._calls[event.call] = self._open(event.key, name, event.call), True
            case events.CallStarted() if event.label:
                self._calls[event.call] = self._open(event.label, event.label, event.call), True
            case events.SessionOpened() if event.call in self._calls:
                self._sessions[event.session] = self._calls[event.call][0], False
            case events.SessionOpened() if event.label:
                self._sessions[event.session] = self._open(event.label, event.label, None), True
            case events.Spent() | events.TurnStarted() | events.TurnEnded():
                if event.session in self._sessions:
                    self._add_turn_event(event, *self._sessions[event.session])
            case events.SessionClosed():
                self._sessions.pop(event.session, None)
            case events.CallEnded() if event.call in self._calls:
                task, is_own = self._calls.pop(event.call)
                if is_own:
                    task.status = "returned False" if event.returned_false else event.status
                    task.reason, task.call = event.error or "", event.call

    def interrupt(self, status: str) -> None:
        """Give every running task `status`. Use it when no more events will come."""
        for task in self._tasks.values():
            if task.status == "running":
                task.status = status
        self._calls.clear()
        self._sessions.clear()

    def _open(self, key: str, title: str, call: int | None) -> Task:
        if key not in self._tasks:
            self._tasks[key] = Task(id=len(self._tasks) + 1, title=title, status="", cost=0.0)
        task = self._tasks[key]
        task.status, task.reason, task.call = "running", "", call
        return task

    def _add_turn_event(self, event: events.Event, task: Task, is_own: bool) -> None:
        task.priced = task.priced and not events.is_unpriced(event)
        match event:
            case events.Spent():
                task.cost = round((task.cost or 0) + (event.cost or 0), 12)
            case events.TurnStarted() if is_own:
                task.status, task.reason = "running", ""
            case events.TurnEnded() if is_own:
                task.status, task.reason = event.status, event.error or ""
