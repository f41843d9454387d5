"""The frames between hmz and a supervisor: two lengths, a JSON object, and raw bytes.

A request has an `op`, and an `id` if it wants a reply. The reply has that `id` with a `result`, a
`refusal` or just bytes. News of a process has its number as `process`, with a `stream` and bytes
(none at its end), or its exit `status`, or nothing more once all that it started is gone.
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

OPENING = b"\0hmz-supervisor\0"
"""Comes before the first frame. What precedes it is a login banner, or the like."""
WINDOW_BYTES = 256 * 1024
BEATS_OF_PATIENCE = 4

MISSING, DENIED, UNAVAILABLE, FAILED = "missing", "denied", "unavailable", "failed"

_LENGTHS = struct.Struct(">Iq")
_LARGEST_MESSAGE_BYTES = 256 * 1024 * 1024


class Refusal(Exception):
    """Why a request failed. hmz raises the `EnvError` that `kind` stands for."""

    def __init__(self, kind: str, reason: str) -> None:
        super().__init__(reason)
        self.kind = kind


def refusal_of(error: Exception, attempt: str) -> Message:
    """The reply for `error`, which came of trying to do `attempt`."""
    if isinstance(error, Refusal):
        return {"refusal": error.kind, "reason": str(error)}
    kind = FAILED
    if isinstance(error, (FileNotFoundError, NotADirectoryError)):
        kind = MISSING
    elif isinstance(error, PermissionError):
        kind = DENIED
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return {"refusal": kind, "reason": f"cannot {attempt}: {cause}"}


def skip_noise(received: bytes) -> tuple[bytes | None, bytes]:
    """What may be the start of `OPENING`; or, once that has come, None and what follows it."""
    noise, found, rest = received.partition(OPENING)
    return None if found else noise[-len(OPENING) :], rest


def encode(message: Message, data: bytes | None = None) -> bytes:
    text = json.dumps(message, default=os.fspath).encode()
    return b"".join(
        (_LENGTHS.pack(len(text), -1 if data is None else len(data)), text, data or b"")
    )


class Decoder:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[tuple[Message, bytes | None]]:
        """The frames that `data` completes. `ValueError` if it is not made of frames."""
        buffer = self._buffer
        buffer += data
        while len(buffer) >= _LENGTHS.size:
            text_size, data_size = _LENGTHS.unpack_from(buffer)
            if text_size > _LARGEST_MESSAGE_BYTES:
                raise ValueError("not a frame")
            middle = _LENGTHS.size + text_size
            end = middle + max(data_size, 0)
            if len(buffer) < end:
                return
            message = json.loads(buffer[_LENGTHS.size : middle])
            payload = None if data_size < 0 else bytes(memoryview(buffer)[middle:end])
            del buffer[:end]
            yield message, payload
