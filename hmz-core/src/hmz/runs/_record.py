"""A run's record: one file of JSON lines, a header and then every event, only ever appended to.

A line is with the kernel before its event goes anywhere else, so killing hmz loses none. The
process that runs it holds a lock on the file, which the kernel drops however that process ends.
"""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from pydantic_core import to_json

from hmz.flows import RecordError
from hmz.plugins import events

FORMAT = 1
_TASK_IN_HEADER = 200
# A listing takes the lock for an instant, to see whether it can.
_LOCK_TRIES, _LOCK_WAIT_SECONDS = 10, 0.02


@dataclass
class Past:
    """What a record holds for the run that picks it up."""

    started: events.RunStarted
    usage: dict[str, Any]
    status: events.Status | None = None
    state: dict[str, dict[str, str]] = field(default_factory=dict)
    pins: dict[str, str] = field(default_factory=dict)
    numbered: int = 0


class Record:
    """A record, held for writing."""

    def __init__(self, path: Path, flags: int) -> None:
        self.path = path
        self._size = 0
        self._is_torn = False
        try:
            self._descriptor = os.open(path, os.O_RDWR | os.O_APPEND | flags, 0o600)
        except OSError as error:
            raise _cannot("open", path, error) from None
        for _ in range(_LOCK_TRIES):
            with suppress(BlockingIOError):
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            time.sleep(_LOCK_WAIT_SECONDS)
        self.close()
        raise RecordError(
            f"run {path.stem} is still going in another process: "
            f"wait for it, or end it with `hmz runs stop {path.stem}`"
        )

    @classmethod
    def create(cls, path: Path, started: events.RunStarted) -> "Record":
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise _cannot("make a folder for", path, error) from None
        record = cls(path, os.O_CREAT | os.O_EXCL)
        told = {name: getattr(started, name) for name in ("at", "flow", "name", "origin", "folder")}
        try:
            record._write({"format": FORMAT, **told, "task": started.task[:_TASK_IN_HEADER]})
        except RecordError:
            record.discard()
            raise
        return record

    @classmethod
    def reopen(cls, path: Path) -> tuple["Record", Past]:
        """Hold a record and read it whole. One that is damaged or too new is left as it is."""
        record = cls(path, 0)
        try:
            with path.open("rb") as file:
                past = _replay(path, read_events(file))
                record._size = file.tell()
        except BaseException:
            record.close()
            raise
        record._is_torn = record._size < path.stat().st_size
        return record, past

    def append(self, event: events.Event) -> None:
        self._write(event.to_json())

    def sync(self) -> None:
        """Make what is written survive a power cut too. It blocks."""
        with suppress(OSError):
            os.fsync(self._descriptor)

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
        self.close()

    def close(self) -> None:
        os.close(self._descriptor)

    def _write(self, data: dict[str, Any]) -> None:
        line = _encode(data) + b"\n"
        try:
            if self._is_torn:
                os.ftruncate(self._descriptor, self._size)
            self._is_torn = True
            written = os.write(self._descriptor, line)
            while written < len(line):
                written += os.write(self._descriptor, line[written:])
        except OSError as error:
            raise _cannot("write", self.path, error) from None
        self._is_torn = False
        self._size += len(line)


def _encode(data: dict[str, Any]) -> bytes:
    try:
        return to_json(data, fallback=repr)
    except ValueError:
        # Slower, but it can escape half a surrogate pair, as in a file's name that is not UTF-8.
        return json.dumps(data, separators=(",", ":"), default=repr).encode()


def is_held(descriptor: int) -> bool:
    """Whether a process is running the run whose record is open at `descriptor`."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    return False


def read_header(path: str | Path, line: bytes) -> dict[str, Any]:
    try:
        header: dict[str, Any] = json.loads(line.decode())
        is_newer = header["format"] > FORMAT
    except (ValueError, TypeError, KeyError):
        raise _damaged(path, "line 1") from None
    if is_newer:
        raise RecordError(
            f"{path} is in format {header['format']}, newer than this hmz reads: upgrade hmz"
        )
    return header


def read_usage(kept: dict[str, Any]) -> dict[str, Any]:
    """Raises `KeyError` or `TypeError` for one that is damaged."""
    return {name: kept[name] + 0 for name in ("cost", "output_tokens", "duration")}


def read_events(file: BinaryIO) -> Iterator[events.Event]:
    """The events from where `file` stands. It is left before a last line that has no end yet."""
    number = 1 if file.tell() == 0 else None
    if number:
        read_header(file.name, file.readline())
    for line in file:
        if not line.endswith(b"\n"):
            file.seek(-len(line), os.SEEK_CUR)
            return
        number = number and number + 1
        try:
            data = json.loads(line)
            event = events.Event.from_json(data)
            for name in ("usage", "total") if event else ():
                if name in data:
                    read_usage(data[name])
        except (ValueError, TypeError, KeyError):
            where = f"line {number}" if number else f"byte {file.tell() - len(line)}"
            raise _damaged(file.name, where) from None
        if event is not None:
            yield event


def check_state(path: Path, past: Past) -> None:
    """Once secrets are back in it: with one hidden inside a number, a value is not JSON."""
    for values in past.state.values():
        for name, value in values.items():
            try:
                json.loads(value)
            except (ValueError, TypeError):
                raise _damaged(path, f"the last write to ctx.state[{name!r}]") from None


def _replay(path: Path, recorded: Iterator[events.Event]) -> Past:
    first = next(recorded, None)
    if not isinstance(first, events.RunStarted):
        raise RecordError(f"run {path.stem} was killed before it began: start it again")
    past = Past(first, first.usage)
    counted_at = last_at = first.at
    for event in recorded:
        last_at = event.at
        match event:
            case events.RunStarted():
                past.started, past.status, past.usage, counted_at = (
                    event,
                    None,
                    event.usage,
                    event.at,
                )
            case events.RunEnded():
                past.status, past.usage, counted_at = event.status, event.usage, event.at
            case events.Spent(total=usage) | events.Heartbeat(usage=usage):
                past.usage, counted_at = usage, event.at
            case events.CallStarted():
                past.numbered = max(past.numbered, event.call)
                if event.resumable or event.parent is None:
                    past.state.setdefault(event.key, {})
            case events.SessionOpened():
                past.numbered = max(past.numbered, event.session)
            case events.StateWritten():
                _put(past.state.setdefault(event.key, {}), event.name, event.value)
            case events.Pinned():
                _put(past.pins, event.name, event.value)
    past.usage = {**past.usage, "duration": past.usage["duration"] + max(last_at - counted_at, 0)}
    return past


def _put(table: dict[str, str], name: str, value: str | None) -> None:
    if value is None:
        table.pop(name, None)
    else:
        table[name] = value


def _damaged(path: str | Path, where: str) -> RecordError:
    return RecordError(
        f"{path} is damaged at {where}, and was left as it is: mend or remove that line, "
        "or start a new run"
    )


def _cannot(verb: str, path: Path, error: OSError) -> RecordError:
    return RecordError(
        f"cannot {verb} the run's record {path}: {error.strerror}. "
        "Make room or mend its permissions, or set HMZ_HOME to another folder"
    )
