"""Telling an agent's processes from the user's own, although both run as the same user."""

import psutil

from hmz.plugins import SUPERVISOR_TITLE


def is_agent_process(pid: int, *, beside: int | None = None) -> bool:
    """Return True if an agent, or a flow's `exec`, started this process, or if that is unknown.

    On Linux a process cannot escape its supervisor, which adopts orphans. On macOS an orphan can.

    Args:
        pid: The process in question.
        beside: The process that it wants to control, by default this one. A supervisor above both
            does not count, so that an agent can test a program that starts runs of its own.
    """
    try:
        return bool(_supervisors_above(pid) - _supervisors_above(beside))
    except (psutil.Error, ValueError):
        return True


def _supervisors_above(pid: int | None) -> set[int]:
    return {parent.pid for parent in psutil.Process(pid).parents() if _is_supervisor(parent)}


def _is_supervisor(process: psutil.Process) -> bool:
    try:
        return SUPERVISOR_TITLE in process.cmdline()
    except psutil.AccessDenied:
        return False  # Another user's, such as `login`.
