"""Text for the screen. It is never read as markup, and takes the terminal's own colours."""

from textual.content import Content

from hmz.plugins import strip_control_codes

ACCENT = "ansi_cyan"

_COLOURS = {"red": "ansi_red", "green": "ansi_green", "yellow": "ansi_yellow"}
_FAINT_ON_WHITE = ("green", "yellow", ACCENT)
_STATUS_STYLES = {
    "running": ACCENT,
    "waiting": "bold",
    "done": "green",
    "spent": "yellow",
    "stopped": "yellow",
    "failed": "red",
    "crashed": "red",
    "unreadable": "red",
}


def styled(text: str, style: str = "") -> Content:
    text = strip_control_codes(text)
    return Content.styled(text, _COLOURS.get(style, style)) if style else Content(text)


def styled_row(row: str, style: str) -> Content:
    """Style a row. A colour that is hard to read on white is applied only to its marker."""
    if style not in _FAINT_ON_WHITE:
        return styled(row, style)
    return styled(row[:1], style) + styled(row[1:]) if row[1:2] == " " else styled(row)


def cell(text: str, width: int, style: str = "") -> Content:
    """Return `text` as one line, padded or cut to exactly `width`."""
    line = styled(text.replace("\n", " ").replace("\t", " "), style)
    return line.truncate(max(width, 1), ellipsis=True, pad=True)


def status_cell(status: str) -> Content:
    return cell(status, 9, _STATUS_STYLES.get(status, "dim"))
