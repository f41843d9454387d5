"""Parsing git's patch into files of numbered, highlighted lines."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from markupsafe import Markup, escape
from pygments.lexer import Lexer

from hmz_web._markup.highlight import highlight_lines, lexer_for_file

MAX_FILE_LINES = 2000
_MAX_LINES = 10_000
_HUNK = re.compile(r"@@ -(\d+)\S* \+(\d+)")
# Control and direction characters can make code look like something that it is not.
_INVISIBLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufeff]")
_NOTES = {
    "new file": "new",
    "deleted file": "deleted",
    "new mode": "mode changed",
    "Binary files": "binary",
}


class DiffLine(NamedTuple):
    kind: Literal["hunk", "added", "removed", "same"]
    old: int | None
    new: int | None
    html: Markup


@dataclass(frozen=True, kw_only=True)
class FileDiff:
    name: str
    notes: list[str]
    added: int
    removed: int
    lines: list[DiffLine]
    left_out: int
    """How many further lines there are."""


def parse_patch(patch: str) -> list[FileDiff]:
    """Return the files of a patch that was made with `--no-prefix`."""
    files, room = [], _MAX_LINES
    visible = _INVISIBLE.sub(lambda match: ascii(match[0])[1:-1], patch.replace("\r\n", "\n"))
    for section in re.split(r"^diff --git ", visible, flags=re.MULTILINE)[1:]:
        files.append(_parse_file(section.removesuffix("\n"), min(room, MAX_FILE_LINES)))
        room -= len(files[-1].lines)
    return files


def _parse_file(section: str, limit: int) -> FileDiff:
    header, marker, rest = section.partition("\n@@ ")
    names, *facts = header.split("\n")
    body = f"@@ {rest}".split("\n") if marker else []
    # Unless the file was renamed, its name is there twice.
    name = names[: len(names) // 2]
    notes = [note for start, note in _NOTES.items() if any(f.startswith(start) for f in facts)]
    for fact in facts:
        if fact.startswith("rename from "):
            notes.append(f"renamed from {fact.removeprefix('rename from ')}")
        elif fact.startswith("rename to "):
            name = fact.removeprefix("rename to ")
    return FileDiff(
        name=name,
        notes=notes,
        added=sum(line.startswith("+") for line in body),
        removed=sum(line.startswith("-") for line in body),
        lines=list(_lines(body[:limit], lexer_for_file(posixpath.basename(name)))) if limit else [],
        left_out=max(len(body) - limit, 0),
    )


def _lines(body: list[str], lexer: Lexer | None) -> Iterator[DiffLine]:
    starts = [index for index, line in enumerate(body) if line.startswith("@@ ")]
    for start, end in zip(starts, [*starts[1:], len(body)], strict=False):
        yield from _hunk(body[start], body[start + 1 : end], lexer)


def _hunk(heading: str, lines: list[str], lexer: Lexer | None) -> Iterator[DiffLine]:
    def side(marks: tuple[str, ...], first: str) -> Iterator[tuple[int, Markup]]:
        # Each side is highlighted alone, so that a string or comment can span its lines.
        own = [line[1:] for line in lines if line.startswith(marks)]
        return enumerate(highlight_lines(own, lexer), int(first))

    yield DiffLine("hunk", None, None, escape(heading))
    if not (numbers := _HUNK.match(heading)):
        return
    old, new = side((" ", "-"), numbers[1]), side((" ", "+"), numbers[2])
    for line in lines:
        if line.startswith("+"):
            yield DiffLine("added", None, *next(new))
        elif line.startswith("-"):
            number, html = next(old)
            yield DiffLine("removed", number, None, html)
        elif line.startswith(" "):
            yield DiffLine("same", next(old)[0], *next(new))
        else:
            yield DiffLine("hunk", None, None, escape(line))
