"""How a run ended, and what to do next. The closing summary and the report both use these."""

import shlex
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

from hmz.plugins import events
from hmz.sdk.display._tables import single_line
from hmz.sdk.display._tasks import Task

_OUTCOMES = {
    "done": "finished",
    "spent": "spent its budget",
    "stopped": "was stopped",
    "refused": "was refused",
    "running": "is still running",
}


def outcome_of(status: str, result: object) -> str:
    """Return the words that follow a flow's name, such as `spent its budget`."""
    if status == "done" and result is False:
        return "returned False"
    return _OUTCOMES.get(status, status)


def branch_of(artifacts: Mapping[str, Any]) -> str:
    """Return the branch on which the flow gathered its work, or "" if it named none."""
    branch = artifacts.get("branch")
    return branch if isinstance(branch, str) else ""


def branch_host_of(artifacts: Mapping[str, Any]) -> str:
    """Return the machine that has the flow's `branch`, or "" if it is this one."""
    host = artifacts.get("branch_host")
    return host if isinstance(host, str) and branch_of(artifacts) else ""


def warning_of(artifacts: Mapping[str, Any]) -> str:
    """Return what the flow wants read before its work is trusted, or ""."""
    warning = artifacts.get("warning")
    return warning if isinstance(warning, str) else ""


def has_branch_passed(status: str, result: object, listed: Sequence[Task]) -> bool:
    """Return True if the flow's `branch` is fit to merge.

    A flow that lists its tasks puts only the merged ones there, so the others do not count.
    """
    if status != "done":
        return False
    return any(task.status == "merged" for task in listed) if listed else result is not False


def merge_command(branch: str, host: str = "") -> str:
    command = shlex.join(["git", "merge", *["--"] * branch.startswith("-"), single_line(branch)])
    return f"{command}    # on {single_line(host)}" if host else command


def without_merge_advice(note: str) -> str:
    """Reword a note on work that did not pass. Earlier versions advised merging all work."""
    return note.replace("; to merge it: git merge ", " and as ")


def larger_limits(
    started: events.RunStarted, usage: Mapping[str, Any], refusing: Mapping[str, float]
) -> str:
    """Return the options that raise each limit that has been reached, or is `refusing` requests."""
    limits = [(name, f"-p budget.{name}=", usage[name], started.budget.get(name)) for name in usage]
    limits.append(("max_cost", "--max-cost ", usage["cost"], started.options.get("max_cost")))
    return "".join(
        f" {option}{_next_limit(max(used, limit, refusing.get(name, 0)), limit):.10g}"
        for name, option, used, limit in limits
        if limit is not None and (used >= limit or name in refusing)
    )


def _next_limit(used: float, limit: float) -> float:
    """Return a larger limit to suggest: the first multiple of `limit` above `used`."""
    if not limit:
        return 2 * used or 1
    # In floats 0.3 // 0.1 is 2, which would suggest the 0.3 that is already spent.
    return (Fraction(str(used)) // Fraction(str(limit)) + 1) * limit
