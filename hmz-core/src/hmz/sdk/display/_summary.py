"""The lines that close a transcript: the short form of the run's report."""

import math
from collections.abc import Iterator, Sequence

from hmz.plugins import events
from hmz.sdk.display._advice import (
    branch_host_of,
    branch_of,
    has_branch_passed,
    larger_limits,
    merge_command,
    outcome_of,
    warning_of,
    without_merge_advice,
)
from hmz.sdk.display._amounts import spent_of
from hmz.sdk.display._tasks import CallTasks, Task, listed_tasks, most_urgent, tally
from hmz.sdk.display._text import Line, Style, brief

_MAX_TASKS = 20
# Stopping takes a moment, so a duration always ends a little past its limit.
_AMOUNTS = ("cost", "output_tokens")


class ClosingSummary:
    """Collects what the summary needs from a run's events. `resume_with` is `Transcript`'s."""

    def __init__(self, resume_with: str | None) -> None:
        self._resume_with = resume_with
        self._calls = CallTasks()
        self._notes: list[str] = []
        self._is_priced = True
        self._has_last_turn_failed = False

    def add(self, event: events.Event) -> None:
        self._calls.add(event)
        if events.is_unpriced(event):
            self._is_priced = False
        if isinstance(event, events.TurnEnded):
            self._has_last_turn_failed = event.status == "failed"
        elif isinstance(event, events.Notice) and event.level == "summary":
            self._notes.append(event.text)

    def lines(
        self, started: events.RunStarted, ended: events.RunEnded, *, is_resumable: bool
    ) -> Iterator[Line]:
        has_passed = ended.status == "done" and ended.result is not False
        style: Style = "red" if ended.status == "failed" else "green" if has_passed else "yellow"
        spent = spent_of(ended.usage, started.limits, priced=self._is_priced)
        if any(ended.usage[name] > started.limits.get(name, math.inf) for name in _AMOUNTS):
            spent, style = f"{spent} · over budget", "yellow" if style == "green" else style
        outcome = outcome_of(ended.status, ended.result)
        yield f"■ {started.name} {outcome} · {spent} · run {ended.run}", style

        listed = listed_tasks(ended.artifacts, priced=self._is_priced)
        tasks = listed or self._calls.tasks
        yield from _task_lines(tasks)
        if listed:
            yield f"  {brief(tally(listed))}", ""
        if warning := warning_of(ended.artifacts):
            yield f"  ! {brief(warning, 300)}", "yellow"
        notes, self._notes = self._notes, []
        for note in notes:
            text = note if has_passed else without_merge_advice(note)
            yield "  " + text.replace("\n", "\n  "), ""
        if branch := branch_of(ended.artifacts):
            host = branch_host_of(ended.artifacts)
            if has_branch_passed(ended.status, ended.result, listed):
                yield f"  To merge what passed: {merge_command(branch, host)}", "bold"
            else:
                yield f"  Its branch is {brief(branch)}{host and f', on {brief(host)}'}", ""
        if tasks or branch:
            yield f"  For the report: hmz runs report {ended.run}", "dim"
        if ended.status != "done" and is_resumable:
            yield from ((f"  {line}", "dim") for line in self._how_to_resume(started, ended))

    def _how_to_resume(self, started: events.RunStarted, ended: events.RunEnded) -> Iterator[str]:
        has_failed = ended.status == "failed"
        when = " once the error is fixed" if has_failed else ""
        larger = larger_limits(started, ended.usage, ended.refusing_limits)
        options = "" if self._resume_with else larger
        yield f"To resume{when}: {self._resume_with or 'hmz resume'} {ended.run}{options}"
        if has_failed and self._has_last_turn_failed and not self._resume_with:
            yield "To go on with another agent or model, repeat `hmz exec` with --resume and its -a"


def _task_lines(tasks: Sequence[Task]) -> Iterator[Line]:
    for task in most_urgent(tasks, _MAX_TASKS):
        mark = "✓" if task.has_passed else "✗"
        status = ": ".join(filter(None, (brief(task.status, 20), brief(task.reason, 100))))
        parts = (brief(task.title or str(task.id), 60), status, brief(task.diffstat, 40))
        yield (
            f"  {mark} " + " · ".join(filter(None, parts)),
            "green" if task.has_passed else "yellow",
        )
    if len(tasks) > _MAX_TASKS:
        yield f"  and {len(tasks) - _MAX_TASKS} more", "dim"
