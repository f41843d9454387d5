"""Text for the screen. It is never read as markup, and takes the terminal's own colours."""

from textual.content import Content

from hmz.plugins import inert

ACCENT = "ansi_cyan"

_COLOURS = {"red": "ansi_red", "green": "ansi_green", "yellow": "ansi_yellow"}
_STATUS_STYLES = {
    "running": ACCENT,
    "done": "green",
    "spent": "yellow",
    "stopped": "yellow",
    "failed": "red",
    "crashed": "red",
    "unreadable": "red",
}


def styled(text: str, style: str = "") -> Content:
    text = inert(text)
    return Content.styled(text, _COLOURS.get(style, style)) if style else Content(text)


def cell(text: str, width: int, style: str = "") -> Content:
    """One line of exactly this width."""
    line = styled(text.replace("\n", " ").replace("\t", " "), style)
    return line.truncate(max(width, 1), ellipsis=True, pad=True)


def status_cell(status: str) -> Content:
    return cell(status, 9, _STATUS_STYLES.get(status, "dim"))
