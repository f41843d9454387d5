"""A run's record: an append-only file of JSON lines, with a header and then every event.

Each line is written before its event reaches an observer, so killing hmz loses none. The run's
process holds a lock on the file, which the kernel releases however that process ends.

A record starts in format 1. Before its first `state_edited` line, which an older hmz would skip,
the number in its header becomes 2. That is the only byte that is ever overwritten.
"""

import fcntl
import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from pydantic_core import from_json, to_json

from hmz.flows import RecordError
from hmz.plugins import events
from hmz.records._state_edits import STATE_EDITED, StateEdits

_FIRST_FORMAT, _FORMAT_WITH_EDITS = 1, 2
_TASK_IN_HEADER = 200
# Retry the lock, because `is_locked` takes it for an instant.
_LOCK_TRIES, _LOCK_WAIT_SECONDS = 10, 0.02


class Record:
    """A record that is open and locked for writing. Every failure is a `RecordError`."""

    def __init__(self, path: Path, flags: int = 0) -> None:
        self.path = path
        self._size = 0
        self._has_partial_line = False
        self._state_edits = StateEdits()
        self._allows_edits = False
        try:
            self._descriptor = os.open(path, os.O_RDWR | os.O_APPEND | flags, 0o600)
        except OSError as error:
            raise _os_error("open", path, error) from None
        try:
            is_ours = _lock(self._descriptor)
        except OSError as error:
            self.close()
            if flags & os.O_EXCL:
                path.unlink(missing_ok=True)
            raise RecordError(
                f"cannot lock the run's record {path}: {error.strerror}. "
                "Set HMZ_HOME to a folder on a local disk"
            ) from None
        if not is_ours:
            self.close()
            raise RecordError(
                f"run {path.stem} is still running in another process: "
                f"wait for it, or end it with `hmz runs stop {path.stem}`"
            )

    @classmethod
    def create(cls, path: Path, started: events.RunStarted) -> "Record":
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise _os_error("make a folder for", path, error) from None
        record = cls(path, os.O_CREAT | os.O_EXCL)
        fields = {
            name: getattr(started, name)
            for name in ("at", "flow", "name", "origin", "folder", "agents")
        }
        fields["task"] = started.task[:_TASK_IN_HEADER]
        try:
            record._write({"format": _FIRST_FORMAT, **fields})
        except RecordError:
            record.discard()
            raise
        return record

    @classmethod
    def replace(cls, path: Path, started: events.RunStarted) -> "Record":
        """Like `create`, over any earlier record at `path`. Any other file there is refused."""
        if path.exists():
            with path.open("rb") as file:
                if line := file.readline():
                    read_header(path, line)
            path.unlink()
        return cls.create(path, started)

    def read_events(self) -> Iterator[events.Event]:
        """Yield every event. Do this to the end before appending to an existing record."""
        with self.path.open("rb") as file:
            yield from EventReader(file).read()
            self._size = file.tell()
        self._has_partial_line = self._size < self.path.stat().st_size

    def append(self, event: events.Event) -> None:
        line = self._state_edits.to_line(event)
        if line["type"] == STATE_EDITED and not self._allows_edits:
            self._allow_edits()
        self._write(line)
        self._state_edits.add(event)

    def sync(self) -> None:
        """Block until what has been written would survive a power cut."""
        with suppress(OSError):
            os.fsync(self._descriptor)

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
        self.close()

    def close(self) -> None:
        os.close(self._descriptor)

    def _allow_edits(self) -> None:
        """Raise the format in the header. The record's own descriptor can only append."""
        try:
            with self.path.open("r+b") as file:
                if digit := re.search(rb'"format"\s*:\s*(1)', file.readline()):
                    os.pwrite(file.fileno(), b"%d" % _FORMAT_WITH_EDITS, digit.start(1))
                    os.fsync(file.fileno())
        except OSError as error:
            raise _os_error("write", self.path, error) from None
        self._allows_edits = True

    def _write(self, data: dict[str, Any]) -> None:
        line = _encode(data) + b"\n"
        try:
            if self._has_partial_line:
                os.ftruncate(self._descriptor, self._size)
            self._has_partial_line = True
            written = os.write(self._descriptor, line)
            while written < len(line):
                written += os.write(self._descriptor, line[written:])
        except OSError as error:
            raise _os_error("write", self.path, error) from None
        self._has_partial_line = False
        self._size += len(line)


def to_jsonable(value: object) -> Any:
    """Return `value` as plain JSON data, using `repr` for whatever JSON cannot hold."""
    try:
        return json.loads(to_json(value, fallback=repr, inf_nan_mode="strings"))
    except ValueError:
        return repr(value)


def _encode(data: dict[str, Any]) -> bytes:
    try:
        return to_json(data, fallback=repr)
    except ValueError:
        # Slower, but it can escape a lone surrogate, as in a file name that is not UTF-8.
        return json.dumps(data, separators=(",", ":"), default=repr).encode()


def line_prefixes(*types: str) -> tuple[bytes, ...]:
    """Return how lines of these types start, to tell them without parsing."""
    return tuple(f'{{"type":"{type}"'.encode() for type in types)


def _lock(descriptor: int) -> bool:
    """Lock a record for writing. Return False if another process holds it."""
    for _ in range(_LOCK_TRIES):
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        time.sleep(_LOCK_WAIT_SECONDS)
    return False


def is_locked(descriptor: int) -> bool:
    """Return True if a live run has locked the record that is open at `descriptor`."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    return False


def read_header(path: str | Path, line: bytes) -> dict[str, Any]:
    try:
        header: dict[str, Any] = json.loads(line.decode())
        is_newer = header["format"] > _FORMAT_WITH_EDITS
    except (ValueError, TypeError, KeyError):
        raise damaged_error(path, "line 1") from None
    if is_newer:
        raise RecordError(
            f"{path} is in format {header['format']}, newer than this hmz reads: upgrade hmz"
        )
    return header


def read_usage(recorded: dict[str, Any]) -> dict[str, Any]:
    """Return a recorded usage. Raises `KeyError` or `TypeError` if it is damaged."""
    return {
        "cost": recorded["cost"] + 0,
        "output_tokens": recorded["output_tokens"] + 0,
        "duration": recorded["duration"] + 0,
    }


class EventReader:
    """Reads the events of an open record from its start, and more as the record grows."""

    def __init__(self, file: BinaryIO, *, with_state: bool = True) -> None:
        read_header(file.name, file.readline())
        self._file = file
        self._skipped = () if with_state else line_prefixes(events.StateWritten.type, STATE_EDITED)
        self.number = 0
        """The number of the last event read. The first, on the line after the header, is 1."""
        self._state_edits = StateEdits()

    def read(self, after: int = 0) -> Iterator[events.Event]:
        """Yield the unread events past number `after`, and stop before an unfinished last line."""
        for line in self._file:
            if not line.endswith(b"\n"):
                self._file.seek(-len(line), os.SEEK_CUR)
                return
            self.number += 1
            if self.number <= after or line.startswith(self._skipped):
                continue
            try:
                event = self._parse(line)
            except (ValueError, TypeError, LookupError):
                raise damaged_error(self._file.name, f"line {self.number + 1}") from None
            if event is not None:
                yield event

    def _parse(self, line: bytes) -> events.Event | None:
        data = decode_line(line)
        if data["type"] == STATE_EDITED:
            self._state_edits.expand(data)
        if event := events.Event.from_json(data):
            if "usage" in data:
                read_usage(data["usage"])
            if "total" in data:
                read_usage(data["total"])
            if not self._skipped:
                self._state_edits.add(event)
        return event


def decode_line(line: bytes) -> Any:
    try:
        return from_json(line)
    except ValueError:
        # Slower, but it can read a lone surrogate.
        return json.loads(line)


def damaged_error(path: str | Path, where: str) -> RecordError:
    return RecordError(
        f"{path} is damaged at {where}, and was left as it is: fix or remove that line, "
        "or start a new run"
    )


def _os_error(verb: str, path: Path, error: OSError) -> RecordError:
    return RecordError(
        f"cannot {verb} the run's record {path}: {error.strerror}. "
        "Make room or fix its permissions, or set HMZ_HOME to another folder"
    )
