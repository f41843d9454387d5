"""SemVer versions, and ranges of them as npm writes them."""

from collections.abc import Collection
from functools import cmp_to_key

import nodesemver

_MAX_LENGTH = 128


def is_version(text: str) -> bool:
    # The library also takes a leading `v` and a trailing newline, which SemVer does not.
    is_plain = len(text) <= _MAX_LENGTH and text[:1].isdigit() and text.isprintable()
    return is_plain and nodesemver.parse(text, loose=False) is not None


def is_range(text: str) -> bool:
    is_plain = len(text) <= _MAX_LENGTH and text.isascii() and text.isprintable()
    return is_plain and nodesemver.valid_range(_as_npm(text), loose=False) is not None


def best_first(versions: Collection[str], wanted: str = "") -> list[str]:
    """Return the versions in the range `wanted`, newest first.

    With no range, return them all, with the prereleases last.
    """
    if wanted in versions:
        return [wanted]
    newest_first = sorted(sorted(versions), key=cmp_to_key(_compare), reverse=True)
    if wanted:
        return [one for one in newest_first if nodesemver.satisfies(one, _as_npm(wanted))]
    return sorted(newest_first, key=lambda one: bool(nodesemver.parse(one, False).prerelease))


def _compare(left: str, right: str) -> int:
    return int(nodesemver.compare(left, right, loose=False))


def _as_npm(text: str) -> str:
    """Also take the commas and `==` that Python's tools write."""
    return text.replace(",", " ").replace("==", "=").strip()
