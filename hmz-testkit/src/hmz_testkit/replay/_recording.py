"""The file format: JSON lines of `[process, kind, data]`, with a blank line between runs.

Processes are numbered from 1 in the order they start. The kinds are:

    start    the driver started the process: `argv`, `cwd`, `variables` and its fence
    stdin    the driver sent a line
    close    the driver closed stdin or ended the process, whichever it did first
    stdout   the process printed a line
    exit     the process exited with this status

A line that is a JSON object is stored as that object, and any other as a string.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from anyio.abc import ByteSendStream

from hmz.plugins import Fence, Json


class Entry(NamedTuple):
    """One line of a recording."""

    process: int
    kind: str
    data: Any = None

    @property
    def is_from_driver(self) -> bool:
        return self.kind in ("start", "stdin", "close")


def load(path: Path) -> list[list[Entry]]:
    """Return the entries of each run in a recording."""
    runs = path.read_text("utf-8").split("\n\n")
    return [[Entry(*json.loads(line)) for line in run.splitlines()] for run in runs]


def save(path: Path, runs: Sequence[Sequence[Entry]]) -> None:
    texts = ["\n".join(json.dumps(entry, separators=(",", ":")) for entry in run) for run in runs]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n\n".join(texts) + "\n", "utf-8")


def describe_start(
    argv: Sequence[str], cwd: str, variables: Mapping[str, str | None] | None, fence: Fence | None
) -> Json:
    """Return the data of a `start` entry."""
    return {
        # Replay runs no script, so comparing its text would only catch harmless edits.
        "argv": ["<script>" if "\n" in argument else argument for argument in argv],
        "cwd": cwd,
        "variables": dict(variables or {}),
        "fence": fence and {"readable": list(fence.readable), "writable": list(fence.writable)},
    }


def decode_line(line: bytes) -> Json | str:
    text = line.decode(errors="replace")
    with suppress(ValueError):
        if isinstance(message := json.loads(text), dict):
            return message
    return text


def encode_line(data: Json | str) -> bytes:
    return (data if isinstance(data, str) else json.dumps(data) + "\n").encode()


class ObservedStdin(ByteSendStream):
    """Calls `report(kind, data)` for each `stdin` and `close` entry, and forwards to `real`."""

    def __init__(
        self, report: Callable[[str, Any], None], real: ByteSendStream | None = None
    ) -> None:
        self._report, self._real = report, real
        self._partial_line = b""
        self._closed = False

    async def send(self, item: bytes) -> None:
        *lines, self._partial_line = (self._partial_line + item).split(b"\n")
        for line in lines:
            self._report("stdin", decode_line(line + b"\n"))
        if self._real:
            await self._real.send(item)

    async def aclose(self) -> None:
        self.report_close()
        if self._real:
            await self._real.aclose()

    def report_close(self) -> None:
        """Report the `close` entry, unless that has been done."""
        if not self._closed:
            self._closed = True
            if self._partial_line:
                self._report("stdin", decode_line(self._partial_line))
            self._report("close", None)
