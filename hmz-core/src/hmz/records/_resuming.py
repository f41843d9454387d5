"""Finding the run to resume, and reading its state back from its record."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hmz.flows import InputError, RecordError
from hmz.plugins import events, without_credentials
from hmz.records._history import History, RunSummary
from hmz.records._record import Record, damaged_error
from hmz.records._redaction import Redactor


@dataclass
class ResumeState:
    """What a resumed run takes from its record."""

    started: events.RunStarted
    """How it was last started or resumed."""
    usage: dict[str, Any]
    status: events.Status | None = None
    """None if it was killed."""
    state: dict[str, dict[str, str]] = field(default_factory=dict)
    """Each call's `ctx.state` as JSON texts, by the call's key."""
    pins: dict[str, str] = field(default_factory=dict)
    artifacts: dict[str, Any] = field(default_factory=dict)
    priced: bool = True
    last_number: int = 0
    """The highest number that a call or a session has."""
    last_question: int = 0
    sources: dict[str, set[str]] = field(default_factory=dict)
    """The digests of each ref's source, from the last resumption that called it."""


def find_unfinished(
    history: History, folder: Path, ref: str | None, origin: str | None
) -> RunSummary:
    """Return the newest unfinished run in `folder`: of the flow with this `ref`, if one is given.

    Raises:
        InputError: There is none, or a newer record that might be the one cannot be read.
    """
    unreadable = None
    for run in history:
        # A record without a header could be any folder's. An empty one has nothing to resume.
        if not run.folder and not _is_empty(history.path(run.id)):
            unreadable = unreadable or run
        is_this_flow = ref is None or run.origin == origin or run.flow == without_credentials(ref)
        if is_this_flow and run.folder == str(folder) and run.status != "done":
            if unreadable:
                raise InputError(
                    f"{unreadable.error}. That run may be the one meant: "
                    f"for the one before it, use `hmz resume {run.id}`"
                )
            return run
    of_flow = f" of {without_credentials(ref)}" if ref else ""
    hint = "leave out --resume to start one" if ref else "see `hmz runs list`"
    if unreadable:
        hint += f". It may be this one: {unreadable.error}"
    raise InputError(f"there is no unfinished run{of_flow} in {folder}: {hint}")


def reopen(path: Path) -> tuple[Record, ResumeState]:
    """Lock a record and replay it. One that is damaged or too new is left as it is."""
    record = Record(path)
    try:
        return record, _replay(path, record.read_events())
    except BaseException:
        record.close()
        raise


def reopen_unfinished(path: Path, redactor: Redactor) -> tuple[Record, ResumeState]:
    """Like `reopen`, with secrets restored. Raises `InputError` if the run cannot continue."""
    record, resumed = reopen(path)
    vars(resumed.started).update(redactor.restore(vars(resumed.started)))
    resumed.state, resumed.pins = redactor.restore(resumed.state), redactor.restore(resumed.pins)
    resumed.artifacts = redactor.restore(resumed.artifacts)
    try:
        if resumed.status == "done":
            raise InputError(f"run {path.stem} has finished: start another with `hmz exec`")
        if not Path(folder := resumed.started.folder).is_dir():
            raise InputError(f"run {path.stem} was started in {folder}: put that folder back")
        # Check after restoring: a placeholder inside a number is not JSON.
        _check_state(path, resumed.state)
    except BaseException:
        record.close()
        raise
    return record, resumed


def _replay(path: Path, recorded: Iterator[events.Event]) -> ResumeState:
    first = next(recorded, None)
    if not isinstance(first, events.RunStarted):
        raise RecordError(f"run {path.stem} was killed before it began: start it again")
    resumed = ResumeState(first, first.usage)
    usage_at = last_at = first.at
    sources: dict[str, set[str]] = {}
    for event in recorded:
        last_at = event.at
        if events.is_unpriced(event):
            resumed.priced = False
        match event:
            case events.RunStarted():
                resumed.started, resumed.status, sources = event, None, {}
                resumed.usage, usage_at = event.usage, event.at
            case events.RunEnded():
                resumed.status = event.status
                resumed.usage, usage_at = event.usage, event.at
            case events.Spent(total=usage) | events.Heartbeat(usage=usage):
                resumed.usage, usage_at = usage, event.at
            case events.CallStarted():
                resumed.last_number = max(resumed.last_number, event.call)
                if event.resumable or event.parent is None:
                    resumed.state.setdefault(event.key, {})
                if event.source:
                    resumed.sources[event.ref] = sources.setdefault(event.ref, set())
                    sources[event.ref].add(event.source)
            case events.SessionOpened():
                resumed.last_number = max(resumed.last_number, event.session)
            case events.Asked():
                resumed.last_question = event.question
            case events.StateWritten():
                _set_or_delete(resumed.state.setdefault(event.key, {}), event.name, event.value)
            case events.ArtifactSet():
                resumed.artifacts[event.name] = event.value
            case events.Pinned():
                _set_or_delete(resumed.pins, event.name, event.value)
    uncounted = max(last_at - usage_at, 0)
    resumed.usage = {**resumed.usage, "duration": resumed.usage["duration"] + uncounted}
    return resumed


def _set_or_delete(table: dict[str, str], name: str, value: str | None) -> None:
    if value is None:
        table.pop(name, None)
    else:
        table[name] = value


def _check_state(path: Path, state: dict[str, dict[str, str]]) -> None:
    for values in state.values():
        for name, value in values.items():
            try:
                json.loads(value)
            except (ValueError, TypeError):
                raise damaged_error(path, f"the last write to ctx.state[{name!r}]") from None


def _is_empty(record: Path) -> bool:
    try:
        return record.stat().st_size == 0
    except OSError:
        return True
