"""Aligning text in columns."""

from collections.abc import Iterable, Sequence

from hmz.plugins import strip_control_codes


def format_table(rows: Iterable[Sequence[str]]) -> list[str]:
    """Return one line of plain text for each row, with the columns aligned.

    Nothing is wrapped or cut. Wide characters count as two columns, and control codes are removed.

    Args:
        rows: The cells of each row, including any heading.

    Raises:
        ValueError: The rows have different lengths.
    """
    # Not rich.Table, which takes about six seconds for 10,000 rows.
    from rich.cells import cell_len, set_cell_size

    cells = [[single_line(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(set_cell_size, row, widths)).rstrip() for row in cells]


def single_line(text: str) -> str:
    """Return `text` without control codes, and with spaces for its line breaks and tabs."""
    return text if text.isprintable() else " ".join(strip_control_codes(text).split())
