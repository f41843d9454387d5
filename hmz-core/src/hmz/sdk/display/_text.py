"""The lines of a view, and fitting text into them."""

from typing import Literal, TypeAlias

Style: TypeAlias = Literal["", "bold", "dim", "red", "green", "yellow"]
"""How to show a line, as rich names it. The empty style is plain text."""
Line: TypeAlias = tuple[str, Style]
"""The text of a line, and its style."""

_BRIEF_WIDTH = 160


def brief(text: str, width: int = _BRIEF_WIDTH) -> str:
    """Collapse `text` to one line of at most `width` characters, ending in `…` if it was cut."""
    # This many words fill the line, so the rest of a long text need not be split.
    line = " ".join(text.split(maxsplit=width))
    return line if len(line) <= width else f"{line[: width - 1]}…"


def indented(text: str, indent: str = "  ") -> str:
    """Indent the later lines of `text`, so that none can pass for a line of hmz's own."""
    return f"\n{indent}".join(text.strip().splitlines())
