"""Syntax highlighting with Pygments. `static/css` colours its classes."""

from functools import lru_cache

from markupsafe import Markup, escape
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name, get_lexer_for_filename
from pygments.util import ClassNotFound

# Some lexers take quadratic time on a long line, as in a minified file.
_MAX_LINE = 1000
_FORMATTER = HtmlFormatter(nowrap=True)


@lru_cache(maxsize=256)
def lexer_for_language(name: str) -> Lexer | None:
    try:
        return get_lexer_by_name(name, stripnl=False)
    except ClassNotFound:
        return None


@lru_cache(maxsize=256)
def lexer_for_file(name: str) -> Lexer | None:
    try:
        return get_lexer_for_filename(name, stripnl=False)
    except ClassNotFound:
        return None


def highlight_lines(lines: list[str], lexer: Lexer | None) -> list[Markup]:
    """Return the HTML of each line, which is only escaped if there is no lexer."""
    if lexer and lines and max(map(len, lines)) <= _MAX_LINE:
        marked = highlight("\n".join(lines) + "\n", lexer, _FORMATTER).split("\n")[:-1]
        # A lexer may drop or add lines, and a diff must show exactly its own.
        if len(marked) == len(lines):
            return [Markup(line) for line in marked]
    return [escape(line) for line in lines]
