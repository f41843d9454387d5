"""Describing a text by what it shares with an earlier one. difflib would take quadratic time."""

from typing import TypeAlias

Piece: TypeAlias = str | list[int]
"""New text, or the start and end of a slice of the earlier text."""

_FIRST_PROBE = 32
# A shorter match may be a coincidence inside new data, so the search keeps speeding up after it.
_LONG_MATCH = 512
# A search may read all of the earlier text, so a longer text gets fewer of them.
_MAX_SEARCHED_CHARACTERS, _MIN_SEARCHES = 256 * 1024 * 1024, 32


def join_pieces(old: str, pieces: list[Piece]) -> str:
    return "".join(one if isinstance(one, str) else old[one[0] : one[1]] for one in pieces)


def split_into_pieces(old: str, new: str) -> list[Piece]:
    """Return pieces that `join_pieces` makes `new` of. Their size follows what has changed."""
    head = _shared_length(old, 0, new, 0)
    tail = _shared_length(old[head:][::-1], 0, new[head:][::-1], 0)
    old_end = len(old) - tail
    middle = _search_pieces(old[head:old_end], new[head : len(new) - tail], offset=head)
    return [*([[0, head]] if head else []), *middle, *([[old_end, len(old)]] if tail else [])]


def _search_pieces(old: str, new: str, offset: int) -> list[Piece]:
    """Cover `new` from left to right, looking in `old` for a probe that doubles at each miss."""
    pieces: list[Piece] = []
    covered = position = 0
    probe = _FIRST_PROBE
    for _ in range(max(_MAX_SEARCHED_CHARACTERS // (len(old) + 1), _MIN_SEARCHES)):
        if position + _FIRST_PROBE > len(new):
            break
        start = old.find(new[position : position + probe])
        length = 0 if start < 0 else _shared_length(old, start, new, position)
        if length:
            pieces += [new[covered:position], [offset + start, offset + start + length]]
            covered = position + length
        position += length or probe
        probe = _FIRST_PROBE if length >= _LONG_MATCH else 2 * probe
    return list(filter(None, [*pieces, new[covered:]]))


def _shared_length(old: str, old_start: int, new: str, new_start: int) -> int:
    """Return for how many characters the two agree from these positions, by bisection."""
    low, high = 0, min(len(old) - old_start, len(new) - new_start)
    while low < high:
        middle = (low + high + 1) // 2
        if old.startswith(new[new_start + low : new_start + middle], old_start + low):
            low = middle
        else:
            high = middle - 1
    return low
