"""Which checkouts the live runs are working in."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from hmz.flows import InputError
from hmz.records._history import History, RunSummary
from hmz.records._pid_file import CHECKOUTS_SUFFIX


def claim_checkouts(
    history: History, run: str, workdirs: Iterable[str]
) -> list[tuple[RunSummary, Path]]:
    """Note where `run` works. Return each other live run that works there, with its checkout."""
    own = {_checkout_of(Path(workdir).resolve()) for workdir in workdirs}
    own_file = history.path(run).with_suffix(CHECKOUTS_SUFFIX)
    # Write before reading, so that of two runs that start together at least one sees the other.
    with suppress(OSError):
        own_file.write_text(json.dumps(list(map(str, own))))
    found = []
    for file in sorted(set(history.folder.glob(f"*{CHECKOUTS_SUFFIX}")) - {own_file}):
        # The other run may be ending, or still writing the file.
        with suppress(OSError, ValueError, InputError):
            theirs = map(Path, json.loads(file.read_text()))
            shared = [one for one in theirs if any(_overlap(one, mine) for mine in own)]
            if shared and (other := history.get(file.stem)).status == "running":
                found.append((other, shared[0]))
    return found


def _checkout_of(folder: Path) -> Path:
    """Return the top of the checkout or worktree that holds `folder`, or else `folder` itself."""
    return next(filter(_is_checkout, (folder, *folder.parents)), folder)


def _is_checkout(folder: Path) -> bool:
    return os.path.exists(folder / ".git")


def _overlap(one: Path, other: Path) -> bool:
    outer, inner = sorted((one, other))
    return inner == outer or (inner.is_relative_to(outer) and not _is_checkout(inner))
