"""Rendering an agent's Markdown so that it loads nothing and leads nowhere."""

from collections.abc import Iterator, Sequence

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.token import Token
from markupsafe import Markup

from hmz_web._markup.highlight import highlight_lines, lexer_for_language


def _highlight(code: str, language: str, _attributes: str) -> str:
    lexer = lexer_for_language(language) if language else None
    return "\n".join(highlight_lines(code.removesuffix("\n").split("\n"), lexer))


def _remove_links_and_styles(state: StateCore) -> None:
    for token in state.tokens:
        # A table's alignment is an inline style, which the content security policy forbids.
        token.attrs.pop("style", None)
        if token.children:
            token.children = list(_links_as_text(token.children))


def _links_as_text(tokens: Sequence[Token]) -> Iterator[Token]:
    """Replace each link or image with its words, followed by its address."""
    address = ""
    for token in tokens:
        if token.type == "link_open":
            address = "" if token.markup == "autolink" else f" ({token.attrs['href']})"
        elif token.type == "link_close":
            yield Token("text", "", 0, content=address)
        elif token.type == "image":
            yield Token("text", "", 0, content=f"[image: {token.content}] ({token.attrs['src']})")
        else:
            yield token


_MARKDOWN = MarkdownIt("commonmark", {"html": False, "breaks": True, "highlight": _highlight})
_MARKDOWN.enable(["table", "strikethrough"]).core.ruler.push("no_links", _remove_links_and_styles)


def render_markdown(text: str) -> Markup:
    return Markup(_MARKDOWN.render(text))
