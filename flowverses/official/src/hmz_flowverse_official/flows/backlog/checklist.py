"""Finds the boxes in Markdown as people type it, which is looser than CommonMark."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_BULLET = r"(?:[-*+•◦▪‣·–—]|\d+[.)]|[a-zA-Z][.)])"  # noqa: RUF001
_BOX = re.compile(
    rf"\s*(?:(?P<level>#+)\s*)?(?:{_BULLET}\s*){{0,2}}"
    r"(?:\[\s*\](?!\()|☐|(?P<ticked>\[\s*[xX✓✔~-]\s*\](?!\()|[☑☒]))\s*(?P<title>.*)"
)
_HEADING = re.compile(r" ?(#+)\s")
_NOT_A_CONTINUATION = re.compile(rf"\s*(?:(?:{_BULLET}|#+)\s|[-*_=]{{3}}|>)")
_FENCE = re.compile(r"\s*(`{3,}(?!.*`)|~{3,})")


@dataclass
class Box:
    """A top-level box. `level` is that of the heading that it is in, if it is in one."""

    title: str
    is_ticked: bool
    indent: int
    level: int
    lines: list[str] = field(default_factory=list)

    def holds(self, line: str, previous: str) -> bool:
        """Return True if `line` belongs under this box."""
        if self.level:
            heading = _HEADING.match(line)
            return not heading or len(heading[1]) > self.level
        if not line.strip() or _indent(line) >= self.indent + 2:
            return True
        return bool(previous.strip()) and not (_BOX.match(line) or _NOT_A_CONTINUATION.match(line))


def boxes(text: str) -> list[Box]:
    """Return the boxes that are not under another, in code or in a comment."""
    found: list[Box] = []
    box, previous = None, ""
    for line, is_quoted in marked_lines(text):
        if box and (is_quoted or box.holds(line, previous)):
            box.lines.append(line)
        elif not is_quoted and (match := _BOX.match(line)):
            level = len(match["level"] or "")
            box = Box(match["title"].strip(), bool(match["ticked"]), _indent(line), level)
            found.append(box)
        else:
            box = None
        previous = line
    return found


def marked_lines(text: str) -> Iterator[tuple[str, bool]]:
    """Yield each line, and whether it continues a block of code or a comment."""
    closing = ""
    for line in text.split("\n"):
        yield line, bool(closing)
        if closing:
            closing = "" if re.search(closing, line) else closing
        elif fence := _FENCE.match(line):
            closing = rf"^\s*{fence[1]}+\s*$"
        elif line.lstrip().startswith("<!--") and "-->" not in line:
            closing = "-->"


def is_in_open_block(text: str) -> bool:
    """Return True if `text` ends inside code or a comment."""
    return list(marked_lines(f"{text}\n"))[-1][1]


def _indent(line: str) -> int:
    return len(line.expandtabs(4)) - len(line.expandtabs(4).lstrip())
