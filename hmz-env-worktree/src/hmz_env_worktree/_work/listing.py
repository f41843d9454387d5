"""Finding the work that runs kept in one repository.

git says what still exists. The records add labels and outcomes, but may have been pruned.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hmz.plugins import events
from hmz.sdk import Hmz, RunSummary
from hmz_env_worktree._git import Git

_OUR_REF = re.compile(r"(?:hmz[/-]|refs/hmz/work/)(?P<run>\d{8}-\d{6}-\w+)\b")
_WORKTREE_PIN = re.compile(r"(role|derived) worktree /")


@dataclass
class Work:
    """A branch, a worktree, or both."""

    run: str
    branch: str = ""
    """A branch's short name, or another ref in full."""
    folder: str = ""
    host: str = ""
    label: str = ""
    call_label: str = ""
    """The label that the run's summary gave it, if `label` is its task's title instead."""
    passed: bool | None = None
    """None if its run's record does not say."""
    base: str = ""
    """The commit that it started from, if known."""
    task_base: str = ""
    """A commit of the other tasks' work, which is not part of this one's diff."""
    gathered_on: str = ""
    """The branch onto which its run merged its tasks."""
    is_live: bool = False

    @property
    def name(self) -> str:
        return self.branch or self.folder

    @property
    def has_worktree(self) -> bool:
        return bool(self.folder) and Path(self.folder, ".git").exists()

    @property
    def ref(self) -> str:
        return self.branch if self.branch.startswith("refs/") else f"refs/heads/{self.branch}"


async def find_work(hmz: Hmz, git: Git) -> list[Work]:
    """Return what is left of the kept work, newest run first."""
    listed = await git("for-each-ref", "--format=%(refname)", "refs/heads", "refs/hmz/work")
    branches = [ref.removeprefix("refs/heads/") for ref in listed.splitlines()]
    folders = list(await git.worktrees())
    unclaimed = {*branches, *folders}
    found = []
    for run in hmz.runs:
        if any(map(Path(run.folder).is_relative_to, folders)):
            for work in _recorded_work(hmz, run, branches):
                if not work.host:
                    work.branch = work.branch if work.branch in unclaimed else ""
                    work.folder = work.folder if work.folder in unclaimed else ""
                    unclaimed -= {work.branch, work.folder}
                found += [work] if work.name else []
    store = (hmz.folders.state / "work").resolve()
    for name in sorted(unclaimed):
        if match := _OUR_REF.match(name):
            found.append(Work(match["run"], branch=name))
        elif Path(name).is_relative_to(store):
            found.append(Work(Path(name).relative_to(store).parts[0], folder=name))
    return sorted(found, key=lambda work: work.run, reverse=True)


def _has_passed(status: object) -> bool | None:
    """Return None for a task that has no outcome yet."""
    return None if status == "skipped" else status in ("merged", "done")


def _recorded_work(hmz: Hmz, run: RunSummary, branches: list[str]) -> Iterator[Work]:
    """Yield all that the run's record names, the best described first. Some may be repeated."""
    artifacts: dict[str, Any] = {}
    worktrees: dict[str, Any] = {}
    for event in hmz.runs.select(run.id, events.ArtifactSet, events.Pinned):
        if isinstance(event, events.ArtifactSet):
            artifacts[event.name] = event.value
        elif isinstance(event, events.Pinned) and _WORKTREE_PIN.match(event.name) and event.value:
            pin = json.loads(event.value)
            worktrees[pin["folder"]] = pin
    gathered_on = artifacts["branch"] if isinstance(artifacts.get("branch"), str) else ""
    tasks = artifacts["tasks"] if isinstance(artifacts.get("tasks"), list) else []
    by_branch = {
        task["branch"]: task
        for task in tasks
        if isinstance(task, dict) and isinstance(task.get("branch"), str)
    }

    def work(branch: str, folder: str = "", **known: Any) -> Work:
        if task := by_branch.get(branch):
            known |= {
                "label": str(task.get("title", "")),
                "call_label": known.get("label", ""),
                "passed": _has_passed(task.get("status")),
                "task_base": str(task.get("base") or ""),
            }
        return Work(
            run.id,
            branch,
            str(Path(folder).resolve()) if folder and not known.get("host") else folder,
            base=worktrees.get(folder, {}).get("base", ""),
            gathered_on=gathered_on,
            is_live=run.status == "running",
            **known,
        )

    for entry in artifacts.get("work", ()):
        described = {key: entry[key] for key in ("host", "label", "passed")}
        yield work(entry["branch"], entry["folder"], **described)
    for folder, pin in worktrees.items():
        branch = pin["ref"].removeprefix("refs/heads/") if pin.get("saved") else ""
        yield work(branch, "" if pin.get("is_removed") else folder)
    for branch in (gathered_on, *by_branch):
        yield work(branch)
    # A cluster often shares this repository, and then the branch is here too.
    if isinstance(host := artifacts.get("branch_host"), str) and gathered_on not in branches:
        yield work(gathered_on, host=host)
