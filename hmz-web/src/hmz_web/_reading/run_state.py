"""What the top of each of a run's pages shows: its summary, its limits and what can be done."""

from dataclasses import dataclass, field

from hmz.flows import RecordError
from hmz.plugins import events
from hmz.sdk import History, RunSummary
from hmz_web._reading.names import Names


@dataclass(frozen=True)
class RunState:
    run: RunSummary
    version: str
    started: events.RunStarted
    """The latest start or resumption."""
    is_resumable: bool = False
    turns: dict[int, str] = field(default_factory=dict)
    """The name of each session that is taking a turn, by its number."""


def version_of(history: History, run: RunSummary) -> str:
    """Return text that changes whenever a page about `run` would."""
    return f"{run.status}-{history.path(run.id).stat().st_size}"


def read_state(history: History, run: RunSummary) -> RunState:
    """Read a run's state. Raises `RecordError` if its record cannot be read."""
    version = version_of(history, run)
    starts = list(history.numbered(run.id, events.RunStarted))
    if run.status == "unreadable" or not starts:
        raise RecordError(run.error or f"run {run.id} has not recorded its start")
    number, started = starts[-1]
    if run.status == "running":
        return RunState(run, version, started, turns=_open_turns(history, run.id, number))
    is_resumable = run.status != "done" and any(
        call.resumable for _, call in history.numbered(run.id, events.CallStarted)
    )
    return RunState(run, version, started, is_resumable)


def _open_turns(history: History, run: str, start: int) -> dict[int, str]:
    names, roles = Names(), {}
    kinds: tuple[type[events.Event], ...] = (*Names.KINDS, events.TurnStarted, events.TurnEnded)
    for _, event in history.numbered(run, *kinds, after=start):
        if isinstance(event, events.TurnStarted):
            roles[event.session] = event.role
        elif isinstance(event, events.TurnEnded):
            roles.pop(event.session, None)
        else:
            names.add(event)
    return {session: names.of_session(session, role) for session, role in roles.items()}
