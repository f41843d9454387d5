"""Putting anyone's words into Markdown, so that GitHub shows them as they are."""

import itertools
import re
from collections.abc import Iterable, Sequence

from hmz.plugins import strip_control_codes

# Markup, maths, mentions, issue references, emoji codes, and what could become a link.
_ACTIVE = re.compile(r"[\\`*_\[\]<>|#@&~$]|:\S|\.[^\W\d]|gh-\d", re.IGNORECASE)
_LINE_MARKER = re.compile(r"[-+=]+|\d+[.)]")
_WORD = re.compile(r"(?:`[^`]+`|\S)+")
_CODE_SPAN = re.compile(r"""[("']*`[^`]+`[)"',.;:!?]*""")


def text(words: str) -> str:
    """Return `words` on one line, in a code span wherever Markdown or GitHub would act on them.

    Backslashes are not enough: GitHub finds mentions and links after it has removed them.
    """
    numbered = enumerate(_WORD.findall(_one_line(words)))
    return " ".join(
        (code if is_active else str)(" ".join(word for _, word in run))
        for is_active, run in itertools.groupby(numbered, key=lambda pair: _is_active(*pair))
    )


def code(words: str) -> str:
    """Return `words` on one line, as a code span."""
    line = _one_line(words)
    ticks, padding = _backticks(line, 1), " " if "`" in line else ""
    return f"{ticks}{padding}{line}{padding}{ticks}" if line else ""


def code_block(content: str, language: str = "text") -> str:
    content = strip_control_codes(content).strip("\n")
    fence = _backticks(content, 3)
    return f"{fence}{language}\n{content}\n{fence}"


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table of cells that are already Markdown, without the columns that are empty."""
    columns = [column for column in zip(heading, *rows, strict=True) if any(column[1:])]
    heading, *body = zip(*columns, strict=True)
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |"
        for row in (heading, ["---"] * len(heading), *body)
    )


def _is_active(index: int, word: str) -> bool:
    if index == 0 and _LINE_MARKER.fullmatch(word):
        return True
    return bool(_ACTIVE.search(word)) and not _CODE_SPAN.fullmatch(word)


def _one_line(words: str) -> str:
    return " ".join(strip_control_codes(words.replace("\r", " ")).split())


def _backticks(content: str, at_least: int) -> str:
    """Return more backticks than `content` has in a row."""
    longest = max(map(len, re.findall("`+", content)), default=0)
    return "`" * max(at_least, longest + 1)
