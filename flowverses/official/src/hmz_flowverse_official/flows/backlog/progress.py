"""What a backlog saves in order to resume, and publishes for its report."""

import re
from typing import Any, Literal, TypeAlias

from pydantic import BaseModel

from hmz.flows import FlowContext

from .task_list import Task

Status: TypeAlias = Literal["merged", "failed", "rejected", "conflict", "error", "skipped"]
Step: TypeAlias = Literal[
    "code", "commit", "check", "review", "merge", "catch_up", "publish", "done"
]

_REPORTED = {"id", "title", "branch", "cost", "status", "reason", "diffstat", "base"}


class Progress(BaseModel):
    """How far one task has come."""

    id: int
    title: str
    branch: str
    status: Status = "skipped"
    reason: str = "not started"
    cost: float = 0
    diffstat: str = ""
    base: str = ""
    """The merged work that `diffstat` leaves out."""
    step: Step = "code"
    """What to do next. Each step can be repeated after a crash."""
    round: int = 1
    feedback: str = ""
    """What the coder must put right in this round."""
    has_caught_up: bool = False
    """Whether other tasks' work has been merged into its branch."""
    answer: str = ""
    """The start of the coder's last answer."""
    commit: str = ""
    """The work that is being checked, reviewed and merged."""


class Board:
    """Every task's progress. Only a change made with `update` is saved."""

    def __init__(self, ctx: FlowContext, tasks: list[Task], prefix: str) -> None:
        assert ctx.state is not None
        self._ctx, self._state = ctx, ctx.state
        self.tasks: dict[int, Progress] = {}
        for task in tasks:
            words = "-".join(re.findall(r"[a-z0-9]+", task.title.lower()))[:40]
            branch = f"{prefix}/{task.id}-{words}".rstrip("-")
            new = {"id": task.id, "title": task.title, "branch": branch}
            self.tasks[task.id] = Progress(**self._state.get(f"task {task.id}", new))
        self._publish()

    def update(self, id: int, **changes: Any) -> None:
        vars(self.tasks[id]).update(changes)
        self._state[f"task {id}"] = self.tasks[id].model_dump()
        self._publish()

    def _publish(self) -> None:
        reported = [task.model_dump(include=_REPORTED) for task in self.tasks.values()]
        self._ctx.artifact("tasks", reported)


def diffstat(patch: str) -> str:
    """Return text such as `2 files, +10 -3`."""
    files = [part.partition("\n@@")[2] for part in f"\n{patch}".split("\ndiff --git ")[1:]]
    added, removed = (sum(hunks.count(f"\n{sign}") for hunks in files) for sign in "+-")
    return f"{len(files)} file{'' if len(files) == 1 else 's'}, +{added} -{removed}"


def one_line(text: str) -> str:
    line = "".join(filter(str.isprintable, " ".join(text.split())))
    return line if len(line) <= 300 else f"{line[:299]}…"
