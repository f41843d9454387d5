"""Reading some of a long record's events with their numbers, without parsing the rest."""

from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from hmz.plugins.events import Event
from hmz.records._record import decode_line, line_prefixes


def numbered_events(
    path: Path, types: Collection[str], after: int, before: int | None, newest_first: bool
) -> Iterator[tuple[int, Event]]:
    """Yield the events of these types between two line numbers. A damaged line is skipped."""
    with path.open("rb") as file:
        lines = _lines(file, line_prefixes(*types), after, before)
        for number, line in _reversed(file, lines) if newest_first else lines:
            try:
                event = Event.from_json(decode_line(line))
            except (ValueError, TypeError):
                continue
            if event is not None:
                yield number, event


def _lines(
    file: BinaryIO, prefixes: tuple[bytes, ...], after: int, before: int | None
) -> Iterator[tuple[int, bytes]]:
    for number, line in enumerate(islice(file, after + 1, before), after + 1):
        if not line.endswith(b"\n"):
            # It is still being written, and the rest of it would be counted as another line.
            return
        if line.startswith(prefixes):
            yield number, line


def _reversed(file: BinaryIO, lines: Iterator[tuple[int, bytes]]) -> Iterator[tuple[int, bytes]]:
    """Yield `lines` from the last, holding only their offsets in memory."""
    places = [(number, file.tell() - len(line)) for number, line in lines]
    for number, offset in reversed(places):
        file.seek(offset)
        yield number, file.readline()
