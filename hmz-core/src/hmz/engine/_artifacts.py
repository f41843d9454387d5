"""A run's artifacts: the values that its flows set, and the work that its plugins kept."""

import json
import shlex
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

from hmz.engine._saved_values import encode_saved
from hmz.engine._workdirs import WorkdirOutcomes
from hmz.plugins import events
from hmz.plugins._kept_work import kept_work

_WORK = "work"


class Artifacts:
    """Implements `ctx.artifact`, starting from the values in `saved`."""

    def __init__(self, emit: Callable[[events.Event], None], saved: Mapping[str, Any]) -> None:
        self.values = dict(saved)
        self._emit = emit

    def set(self, name: str, value: object) -> None:
        if not isinstance(name, str):
            raise TypeError(f"an artifact's name is text, not {type(name).__name__}")
        if name == _WORK:
            raise ValueError("the artifact 'work' is hmz's list of kept worktrees: rename yours")
        text = encode_saved(value, f"the artifact {name!r}")
        if name not in self.values or json.dumps(self.values[name]) != text:
            self._record(name, json.loads(text))

    def list_work(self, pins: Mapping[str, str], *, run_passed: bool) -> None:
        """Set the artifact `work` from what plugins kept, with a summary notice for each entry."""
        outcomes, entries = WorkdirOutcomes(dict(pins)), []
        # A flow that names its own branch has said what to merge.
        is_mergeable = run_passed and not self.values.get("branch")
        for work in kept_work(pins):
            label, unpassed_call = outcomes.within(work.folder)
            passed = is_mergeable and not unpassed_call and not self._has_open_task(work.branch)
            entries.append(asdict(work) | {"label": work.label or label, "passed": passed})
            self._emit(events.Notice(text=_summary_line(entries[-1]), level="summary"))
        if entries != self.values.get(_WORK, []):
            self._record(_WORK, entries)

    def _has_open_task(self, branch: str) -> bool:
        """Return True if the artifact `tasks` has a task on `branch` that was not merged."""
        tasks = self.values.get("tasks")
        return isinstance(tasks, list) and any(
            task.get("branch") == branch and task.get("status") != "merged"
            for task in tasks
            if isinstance(task, dict)
        )

    def _record(self, name: str, value: Any) -> None:
        self.values[name] = value
        self._emit(events.ArtifactSet(name=name, value=value))


def _summary_line(work: Mapping[str, Any]) -> str:
    place = ":".join(filter(None, (work["host"], work["folder"])))
    line = f"work is kept in {place}"
    if work["label"]:
        line = f"{' '.join(work['label'].split())}: {line}"
    if not work["branch"]:
        return ", ".join(filter(None, (line, work["note"])))
    if work["note"]:
        line += f" ({work['note']})"
    branch = shlex.quote(work["branch"])
    return (
        f"{line}; to merge it: git merge {branch}" if work["passed"] else f"{line} and as {branch}"
    )
