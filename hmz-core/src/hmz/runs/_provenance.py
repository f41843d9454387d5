"""What a run started from: this version of hmz, and the repository's commit."""

import subprocess
from functools import cache
from pathlib import Path

import anyio.to_thread
import importlib_metadata

_GIT_SECONDS = 10


@cache
def hmz_version() -> str:
    return importlib_metadata.version("hmz-core")


async def head_commit(folder: Path) -> str:
    """Return the commit that is checked out in `folder`, or "" if git knows of none."""
    return await anyio.to_thread.run_sync(_ask_git, folder)


def _ask_git(folder: Path) -> str:
    try:
        if not any((one / ".git").exists() for one in (folder, *folder.parents)):
            return ""
        done = subprocess.run(
            ["git", "rev-parse", "--verify", "--quiet", "HEAD"],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace").strip()
