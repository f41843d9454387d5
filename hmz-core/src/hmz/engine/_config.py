"""The engine's settings."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class EngineConfig:
    """Timeouts, retries, and what holds for every agent. Times are in seconds."""

    retry_waits: Sequence[float] = ()
    """The wait before each retry of a failed prompt."""
    silence: float = 30 * 60
    """How long a CLI may show no activity before its turn fails."""
    hook_timeout: float = 15 * 60
    interrupt_grace: float = 5
    """How long an interrupted driver, or a stopped flow's session-end hook, gets to return."""
    unwind: float = 15 * 60
    """How long a stopped flow gets to return before the run ends without it."""
    writable: tuple[str, ...] = ()
    """Paths that every agent may write."""
    is_fenced: bool = True
    enforces_hosts: bool = True
    """False on fakes, which have no network."""
    deny: tuple[str, ...] = ()
    """Rules for the commands that no agent may run."""
    max_turns: int | None = None
    """How many turns may run at once. By default, as many as the next two can hold."""
    open_files: int | None = None
    """How many files the run may open for its agents."""
    memory: int | None = None
    """How many bytes their CLIs may use."""
