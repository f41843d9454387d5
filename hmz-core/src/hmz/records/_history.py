"""Past and live runs. A summary reads only a record's two ends, so a listing stays quick."""

import json
import mmap
import os
import secrets
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, Literal, TypeVar, cast

from hmz.flows import InputError, RecordError
from hmz.plugins import events, near_match
from hmz.plugins.events import Event
from hmz.records._following import follow_record
from hmz.records._numbered import numbered_events
from hmz.records._pid_file import PidFile
from hmz.records._record import (
    EventReader,
    Record,
    is_locked,
    read_header,
    read_usage,
)
from hmz.records._waiting_questions import waiting_questions

_Event = TypeVar("_Event", bound=Event)

_SUFFIX = ".jsonl"
_USAGE_LINE_PREFIXES = (b'\n{"type":"spent"', b'\n{"type":"heartbeat"', b'\n{"type":"run_started"')
_UNPRICED_MARKS = (
    (b'{"type":"spent"', b'"cost":null'),
    (b'{"type":"turn_ended"', b'"priced":false'),
)
_HEADER_FIELDS = ("at", "flow", "name", "origin", "folder", "task")
_END_BYTES = 2048


@dataclass(kw_only=True)
class RunSummary:
    """One run in a listing. `task` is truncated. An `unreadable` run has only `id` and `error`."""

    id: str
    status: events.Status | Literal["running", "crashed", "unreadable"]
    """How it ended, if it has. `crashed` means that its process died without recording that."""
    at: float = 0.0
    """When it first started, as a Unix time."""
    flow: str = ""
    """The ref as it was given."""
    name: str = ""
    """The flow's name in messages."""
    origin: str = ""
    """The resolved ref, as in `RunStarted`."""
    folder: str = ""
    task: str = ""
    result: Any = None
    error: str | None = None
    usage: dict[str, Any] = field(
        default_factory=lambda: {"cost": 0.0, "output_tokens": 0, "duration": 0.0}
    )
    """Its `cost`, `output_tokens` and `duration`, over all its resumptions."""
    agents: dict[str, str] = field(default_factory=dict)
    """The agent that each role was first given."""
    priced: bool = True
    """Whether all of `usage` had a price. If not, its `cost` is too low."""
    questions: list[dict[str, Any]] = field(default_factory=list)
    """The unanswered questions, each with `id`, `text`, `options`, `role` and `schema`."""
    refusing_limits: dict[str, float] = field(default_factory=dict)
    """As in `RunEnded`."""


def check_running(run: RunSummary) -> None:
    """Raise `InputError` unless `run` is running."""
    if run.status != "running":
        raise InputError(f"run {run.id} is not running (status: {run.status})")


def new_run_id() -> str:
    """Return a new id. Ids sort by start time, in UTC."""
    now = time.time()
    second = time.strftime("%Y%m%d-%H%M%S", time.gmtime(now))
    return f"{second}-{int(now % 1 * 1000):03d}{secrets.token_hex(2)}"


class History:
    """The runs recorded on this machine.

    A `run` argument is an id, a prefix of one, or "last". One that matches no run, or several,
    raises `InputError`.

    Args:
        folder: Where the records are.
        settle: Saves the work of an unfinished run, given its pins, and returns notes for the user.
    """

    def __init__(
        self,
        folder: Path,
        settle: Callable[[RunSummary, dict[str, str]], list[str]] = lambda run, pins: [],
    ) -> None:
        self.folder = folder
        self._settle = settle

    def __iter__(self) -> Iterator[RunSummary]:
        """Yield each run's summary, newest first."""
        return map(self._summary, self.ids())

    def ids(self) -> list[str]:
        """Return each run's id, newest first, without reading any record."""
        try:
            names = os.listdir(self.folder)
        except (FileNotFoundError, NotADirectoryError):
            return []
        return sorted(
            (name.removesuffix(_SUFFIX) for name in names if name.endswith(_SUFFIX)), reverse=True
        )

    def get(self, run: str) -> RunSummary:
        """Return one run's summary."""
        return self._summary(self._find(run))

    def only_running(self) -> RunSummary:
        """Return the one run that is running. Raises `InputError` if there is none, or several."""
        running = [run for run in self if run.status == "running"]
        if not running:
            raise InputError("no run is running: see `hmz runs list`")
        if len(running) > 1:
            choices = ", ".join(f"{run.id} ({run.name} in {run.folder})" for run in running)
            raise InputError(f"{len(running)} runs are running: name one of {choices}")
        return running[0]

    def path(self, run_id: str) -> Path:
        """Return the path of a run's record."""
        return self.folder / f"{run_id}{_SUFFIX}"

    def log_path(self, run_id: str) -> Path:
        """Return the path of a run's debug log, which exists only if it was asked for."""
        return self.folder / f"{run_id}.log"

    def output_path(self, run_id: str) -> Path:
        """Return the path of the file that a detached run has for its stdout and stderr."""
        return self.folder / f"{run_id}.out"

    def logs_without_records(self) -> list[Path]:
        """Return the debug logs of runs that were refused, and so have no record."""
        return [log for log in self.folder.glob("*.log") if not self.path(log.stem).exists()]

    def events(self, run: str, *, with_state: bool = True) -> Iterator[Event]:
        """Yield the events recorded so far. Raises `RecordError` on reaching a damaged line.

        Without `with_state`, skip `StateWritten`, whose values can take long to rebuild.
        """
        with self.path(self._find(run)).open("rb") as file:
            yield from EventReader(file, with_state=with_state).read()

    def select(self, run: str, *kinds: type[Event]) -> Iterator[Event]:
        """Yield the events of these kinds. It is much quicker than `events`, and checks less."""
        for _, event in self.numbered(run, *kinds):
            yield event

    def numbered(
        self,
        run: str,
        *kinds: type[_Event],
        after: int = 0,
        before: int | None = None,
        newest_first: bool = False,
    ) -> Iterator[tuple[int, _Event]]:
        """Like `select`, but yield each event with its number, and only between two numbers.

        The numbers are those of `RunControl.follow`, which can continue from one.
        """
        path, types = self.path(self._find(run)), [kind.type for kind in kinds]
        found = numbered_events(path, types, after, before, newest_first)
        return cast(Iterator[tuple[int, _Event]], found)

    async def follow(self, run: str) -> AsyncIterator[Event]:
        """Yield the recorded events, then each new one until the run ends."""
        async for _, event in follow_record(self.path(self._find(run)), with_state=True):
            yield event

    def was_detached(self, run: str) -> bool:
        """Return True if the run has been detached since it last started."""
        last = deque(self.select(run, events.RunStarted, events.Detached), maxlen=1)
        return any(isinstance(event, events.Detached) for event in last)

    def stop(self, run: str) -> RunSummary:
        """Ask a live run to stop, without waiting. A second request ends its whole process.

        Raises:
            InputError: The run is not running, is on another host, or the caller is an agent.
        """
        summary = self.get(run)
        check_running(summary)
        PidFile(self.path(summary.id)).request_stop()
        return summary

    def remove(self, run: str) -> list[str]:
        """Delete a run's record, debug log and output. If it did not finish, first save its work.

        Returns:
            Notes for the user on where that work is kept.

        Raises:
            InputError: The run is running.
            RecordError: Its work could not be saved, so the record was kept.
        """
        summary = self.get(run)
        if summary.status == "running":
            raise InputError(f"run {summary.id} is still running: stop it first")
        path, notes = self.path(summary.id), []
        with ExitStack() as stack:
            if summary.status not in ("done", "unreadable"):
                # Hold the record's lock, so that the run cannot be resumed meanwhile.
                record = stack.enter_context(closing(Record(path)))
                notes = self._settle(summary, _read_pins(record))
            path.unlink()
        self.log_path(summary.id).unlink(missing_ok=True)
        self.output_path(summary.id).unlink(missing_ok=True)
        PidFile(path).remove()
        return notes

    def _find(self, run: str) -> str:
        if "/" not in run and os.path.isfile(f"{self.folder}/{run}{_SUFFIX}"):
            return run
        ids = self.ids()
        matches = ids[:1] if run == "last" else [one for one in ids if run and one.startswith(run)]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise InputError(f"{len(matches)} runs start with {run!r}: give more of the id")
        if not ids:
            raise InputError("no run has been recorded yet: start one with `hmz exec`")
        match = near_match(run, ["last", *ids[:100]])
        hint = f"did you mean {match!r}?" if match else "see `hmz runs list`"
        raise InputError(f"no run is called {run!r}: {hint}")

    def _summary(self, run_id: str) -> RunSummary:
        path = f"{self.folder}/{run_id}{_SUFFIX}"
        summary = RunSummary(id=run_id, status="unreadable")
        try:
            with open(path, "rb", buffering=0) as file:
                # Check before reading, or a run that ends in between would seem to have crashed.
                is_live = is_locked(file.fileno())
                header = read_header(path, _first_line(file))
                vars(summary).update({name: header[name] for name in _HEADER_FIELDS})
                summary.agents = header["agents"] if "agents" in header else _read_agents(path)
                size = file.seek(0, os.SEEK_END)
                tail = os.pread(file.fileno(), _END_BYTES, max(size - _END_BYTES, 0))
                if not _read_ending(summary, tail, is_live):
                    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as whole:
                        _read_ending(summary, whole, is_live)
                        summary.questions = waiting_questions(whole) if is_live else []
        except RecordError as error:
            summary.error = str(error)
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            summary.status, summary.error = "unreadable", f"{path} cannot be read: {error}"
        return summary


def _read_pins(record: Record) -> dict[str, str]:
    pins = {one.name: one.value for one in record.read_events() if isinstance(one, events.Pinned)}
    return {name: value for name, value in pins.items() if value is not None}


def _first_line(file: BinaryIO) -> bytes:
    line, newline, _ = file.read(_END_BYTES).partition(b"\n")
    return line if newline else line + file.readline()


def _read_ending(summary: RunSummary, data: bytes | mmap.mmap, is_live: bool) -> bool:
    """Fill in the status and usage. Return False if `data` does not go back far enough."""
    summary.status = "running" if is_live else "crashed"
    is_whole = isinstance(data, mmap.mmap)
    end = data.rfind(b"\n", 0)
    before = data.rfind(b"\n", 0, max(end, 0))
    if before < 0:
        return False
    last = json.loads(data[before + 1 : end].decode())
    if last.get("type") == events.RunEnded.type:
        summary.usage = read_usage(last["usage"])
        if not is_live:
            vars(summary).update(status=last["status"], result=last["result"], error=last["error"])
            summary.refusing_limits = last.get("refusing_limits", {})
        summary.priced = last["priced"] if "priced" in last else _is_priced(data)
        return "priced" in last or is_whole
    start = -1
    for prefix in _USAGE_LINE_PREFIXES:
        start = max(start, data.rfind(prefix, max(start, 0), end))
    if start >= 0:
        counted = json.loads(data[start + 1 : data.find(b"\n", start + 1)])
        usage = read_usage(counted.get("total") or counted["usage"])
        summary.usage = {
            **usage,
            "duration": usage["duration"] + max(last["at"] - counted["at"], 0),
        }
    summary.priced = _is_priced(data)
    return is_whole


def _is_priced(data: bytes | mmap.mmap) -> bool:
    """Search for usage that had no price, in a record whose last line does not say."""
    for line_start, mark in _UNPRICED_MARKS:
        found = 0
        while (found := data.find(mark, found + 1)) > 0:
            start = data.rfind(b"\n", 0, found) + 1
            if data[start : start + len(line_start)] == line_start:
                return False
    return True


def _read_agents(path: str) -> dict[str, str]:
    """Read the agents from the first event, for a header that an earlier version wrote."""
    with open(path, "rb") as file, suppress(ValueError, KeyError, TypeError):
        file.readline()
        return dict(json.loads(file.readline())["agents"])
    return {}
