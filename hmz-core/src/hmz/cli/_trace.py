"""A run's timeline in the Trace Event Format: a track for each call, and one for each session."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from hmz.plugins import events
from hmz.sdk.display import Labels, brief

_CALLS_PID, _SESSIONS_PID = 1, 2


def write_trace(recorded: Iterable[events.Event], file: TextIO) -> None:
    file.write('{"displayTimeUnit":"ms","traceEvents":[\n')
    for number, entry in enumerate(_Timeline().entries(recorded)):
        file.write((",\n" if number else "") + json.dumps(entry))
    file.write("\n]}\n")


class _Timeline:
    """Turns events into trace entries. A slice is keyed by its process, thread and tool call."""

    def __init__(self) -> None:
        self._start_time: float | None = None
        self._microseconds = 0
        self._labels = Labels()
        self._is_priced = True
        self._open_slices: dict[tuple[int, int, str], dict[str, Any]] = {}

    def entries(self, recorded: Iterable[events.Event]) -> Iterator[dict[str, Any]]:
        yield _name_entry("process", _CALLS_PID, 0, "calls")
        yield _name_entry("process", _SESSIONS_PID, 0, "sessions")
        for event in recorded:
            if isinstance(event, events.RunStarted):
                yield from self._close_all()
            self._start_time = self._start_time or event.at
            self._microseconds = max(self._microseconds, round((event.at - self._start_time) * 1e6))
            self._labels.add(event)
            self._is_priced = self._is_priced and not events.is_unpriced(event)
            yield from self._entries_for(event)
        yield from self._close_all()

    def _entries_for(self, event: events.Event) -> Iterator[dict[str, Any]]:
        match event:
            case events.CallStarted():
                name = event.label or event.ref
                yield _name_entry("thread", _CALLS_PID, event.call, name)
                self._begin(_CALLS_PID, event.call, "", name, ref=event.ref, parent=event.parent)
            case events.CallEnded():
                yield from self._end(
                    (_CALLS_PID, event.call, ""),
                    status=event.status,
                    **_usage(event.usage, self._is_priced),
                )
            case events.SessionOpened():
                yield _name_entry(
                    "thread", _SESSIONS_PID, event.session, f"{self._name(event)} on {event.agent}"
                )
            case events.TurnStarted():
                self._begin(
                    _SESSIONS_PID, event.session, "", self._name(event), prompt=brief(event.prompt)
                )
            case events.TurnEnded():
                yield from self._close_tools(event.session)
                yield from self._end(
                    (_SESSIONS_PID, event.session, ""),
                    status=event.status,
                    **_usage(event.usage, event.priced),
                )
            case events.ToolCalled():
                self._begin(
                    _SESSIONS_PID, event.session, f"tool {event.id}", event.tool, input=event.input
                )
            case events.ToolFinished():
                yield from self._end(
                    (_SESSIONS_PID, event.session, f"tool {event.id}"),
                    failed=event.failed,
                    refused=event.refused,
                )
            case events.CommandStarted():
                self._begin(_CALLS_PID, event.call, f"command {event.id}", brief(event.command))
            case events.CommandEnded():
                key = (_CALLS_PID, event.call, f"command {event.id}")
                yield from self._end(key, status=event.status, error=event.error)
            case events.Spent() if event.cost is not None:
                cost = {"dollars": event.total["cost"]}
                yield {
                    "ph": "C",
                    "pid": _CALLS_PID,
                    "ts": self._microseconds,
                    "name": "cost",
                    "args": cost,
                }

    def _name(self, event: events.SessionOpened | events.TurnStarted) -> str:
        return ": ".join(filter(None, (self._labels.sessions.get(event.session), event.role)))

    def _begin(self, pid: int, tid: int, tool: str, name: str, **args: object) -> None:
        self._open_slices[pid, tid, tool] = {
            "pid": pid,
            "tid": tid,
            "ts": self._microseconds,
            "name": name,
            "args": args,
        }

    def _end(self, key: tuple[int, int, str], **args: object) -> Iterator[dict[str, Any]]:
        entry = self._open_slices.pop(key, None)
        if entry is None:
            return
        entry["args"] |= args
        if key[2]:
            # Tool calls may overlap and slices on a track may not, so use an async begin and end.
            entry |= {"cat": "tool", "id": f"{key[1]} {key[2]}"}
            yield entry | {"ph": "b"}
            yield entry | {"ph": "e", "ts": self._microseconds, "args": {}}
        else:
            yield entry | {"ph": "X", "dur": self._microseconds - entry["ts"]}

    def _close_tools(self, session: int) -> Iterator[dict[str, Any]]:
        for key in [
            key for key in self._open_slices if key[:2] == (_SESSIONS_PID, session) and key[2]
        ]:
            yield from self._end(key)

    def _close_all(self) -> Iterator[dict[str, Any]]:
        for key in list(self._open_slices):
            yield from self._end(key, status="unfinished")


def _usage(usage: dict[str, Any], is_priced: bool) -> dict[str, Any]:
    return usage if is_priced or usage["cost"] else usage | {"cost": None}


def _name_entry(kind: str, pid: int, tid: int, name: str) -> dict[str, Any]:
    return {"ph": "M", "pid": pid, "tid": tid, "name": f"{kind}_name", "args": {"name": name}}
