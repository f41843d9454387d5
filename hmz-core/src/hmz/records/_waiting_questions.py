"""Finding the questions that a live run waits on, without parsing the rest of its record."""

import json
import mmap
from collections.abc import Iterator
from typing import Any

from hmz.plugins import events
from hmz.records._record import line_prefixes


def waiting_questions(record: mmap.mmap) -> list[dict[str, Any]]:
    """Return the open questions since the run last started, as `RunSummary.questions` has them."""
    start = max(record.rfind(_after_newline(events.RunStarted), 0), 0)
    closed = {line["question"] for line in _lines(record, events.QuestionClosed, start)}
    return [
        {"id": line["question"], "text": line["prompt"]}
        | {name: line[name] for name in ("options", "role", "schema")}
        for line in _lines(record, events.Asked, start)
        if line["question"] not in closed
    ]


def _lines(record: mmap.mmap, kind: type[events.Event], end: int) -> Iterator[dict[str, Any]]:
    prefix = _after_newline(kind)
    while (start := record.find(prefix, end)) >= 0 and (end := record.find(b"\n", start + 1)) >= 0:
        yield json.loads(record[start:end])


def _after_newline(kind: type[events.Event]) -> bytes:
    return b"\n" + line_prefixes(kind.type)[0]
