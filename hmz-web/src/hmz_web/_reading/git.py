"""Reading a branch's patch from a repository whose settings an agent may have written."""

import os
import subprocess
import threading
from collections.abc import Iterable
from typing import NamedTuple

from hmz.flows import InputError
from hmz_web._reading.branches import Branch

_MAX_BYTES = 4 * 1024 * 1024
_TIMEOUT_SECONDS = 30
_SETTINGS = (
    "core.fsmonitor=",
    "core.hooksPath=/dev/null",
    "core.quotePath=false",
    "diff.suppressBlankEmpty=false",
)
_VARIABLES = {
    "LC_ALL": "C",
    "GIT_OPTIONAL_LOCKS": "0",
    # A replace ref would show other contents than those that a merge or a push takes.
    "GIT_NO_REPLACE_OBJECTS": "1",
    # A partial clone fetches what it lacks, through programs that its settings name.
    "GIT_ALLOW_PROTOCOL": "none",
    "GIT_NO_LAZY_FETCH": "1",
}
_DIFF = ("diff-tree", "--patch", "--find-renames", "--no-prefix", "--no-ext-diff", "--no-textconv")


class Patch(NamedTuple):
    text: str
    is_cut: bool
    command: list[str]
    """The command that shows all of it."""


def read_patch(branch: Branch, folders: Iterable[str]) -> Patch:
    """Return a branch's own changes, from the first of `folders` whose repository has it.

    Raises:
        InputError: None has it, or git failed.
    """
    if branch.host:
        raise InputError(f"this branch is on {branch.host}: look at it there")
    ref = branch.name if branch.name.startswith("refs/") else f"refs/heads/{branch.name}"
    for folder in filter(None, folders):
        if tip := _commit(folder, ref):
            base = _commit(folder, branch.base) or _commit(folder, "HEAD")
            start = (_git(folder, "merge-base", base, tip) or b"").decode().strip() or base
            if (patch := _git(folder, *_DIFF, start, tip)) is None:
                raise InputError(f"git could not compare {branch.name} with where it started")
            command = ["git", "diff", start[:12], tip[:12]]
            return Patch(patch.decode(errors="replace"), len(patch) == _MAX_BYTES, command)
    raise InputError("this branch is not in the repository: it may have been merged and removed")


def _commit(folder: str, ref: str) -> str:
    if not ref.isprintable():
        return ""
    found = _git(folder, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    return (found or b"").decode().strip()


def _git(folder: str, *arguments: str) -> bytes | None:
    """Return up to `_MAX_BYTES` of git's output, or None if it fails."""
    options = [word for setting in _SETTINGS for word in ("-c", setting)]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    try:
        process = subprocess.Popen(
            ["git", "--no-pager", *options, "-C", folder, *arguments],
            env=inherited | _VARIABLES,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
    except FileNotFoundError:
        raise InputError("install git to see a branch's changes") from None
    timeout = threading.Timer(_TIMEOUT_SECONDS, process.kill)
    timeout.start()
    with process:
        assert process.stdout is not None
        output = process.stdout.read(_MAX_BYTES)
    timeout.cancel()
    return output if process.returncode == 0 or len(output) == _MAX_BYTES else None
