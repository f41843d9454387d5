"""The protocol between hmz and a supervisor. A frame is two lengths, a JSON object and raw bytes.

A request has an `op`, and an `id` if it expects a reply. The reply has the same `id` and a
`result`, an `error` or only bytes. A message about a process has its id in `process`, and one of: a
`stream` with bytes (empty at end of file), the exit `status`, or nothing else, which means that the
process and all its descendants are gone.

A forwarded socket has an id of the same kind. A message with `accepted` gives the id of a new
connection, whose own messages have only bytes.
"""

from __future__ import annotations

import json
import os
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    Message = dict[str, Any]

START_MARKER = b"\0hmz-supervisor\0"
"""Precedes the first frame. Anything before it, such as a login banner, is discarded."""
WINDOW_BYTES = 256 * 1024
HEARTBEATS_PER_TIMEOUT = 4

MISSING, DENIED, UNAVAILABLE, FAILED = "missing", "denied", "unavailable", "failed"

_LENGTHS = struct.Struct(">Iq")
_MAX_MESSAGE_BYTES = 256 * 1024 * 1024


class RequestError(Exception):
    """A request failed. `kind` selects the `EnvError` subclass that hmz raises."""

    def __init__(self, kind: str, reason: str) -> None:
        super().__init__(reason)
        self.kind = kind


def error_reply(error: Exception, attempt: str) -> Message:
    """Return the reply for `error`. `attempt` completes the phrase "cannot ..."."""
    if isinstance(error, RequestError):
        return {"error": error.kind, "reason": str(error)}
    kind = FAILED
    if isinstance(error, (FileNotFoundError, NotADirectoryError)):
        kind = MISSING
    elif isinstance(error, PermissionError):
        kind = DENIED
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return {"error": kind, "reason": f"cannot {attempt}: {cause}"}


def skip_banner(received: bytes) -> tuple[bytes | None, bytes]:
    """Discard output up to `START_MARKER`.

    Returns (None, the bytes after the marker) once it is found. Until then, returns (the tail that
    may hold the start of the marker, b"").
    """
    banner, found, rest = received.partition(START_MARKER)
    return None if found else banner[-len(START_MARKER) :], rest


def encode(message: Message, data: bytes | None = None) -> bytes:
    text = json.dumps(message, default=os.fspath).encode()
    return b"".join(
        (_LENGTHS.pack(len(text), -1 if data is None else len(data)), text, data or b"")
    )


class Decoder:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[tuple[Message, bytes | None]]:
        """Add `data` and yield each complete frame. Raise `ValueError` on malformed input."""
        buffer = self._buffer
        buffer += data
        while len(buffer) >= _LENGTHS.size:
            text_size, data_size = _LENGTHS.unpack_from(buffer)
            if text_size > _MAX_MESSAGE_BYTES:
                raise ValueError("not a frame")
            middle = _LENGTHS.size + text_size
            end = middle + max(data_size, 0)
            if len(buffer) < end:
                return
            message = json.loads(buffer[_LENGTHS.size : middle])
            payload = None if data_size < 0 else bytes(memoryview(buffer)[middle:end])
            del buffer[:end]
            yield message, payload
