"""Starting a run in a process of its own, which outlives its starter and that one's terminal.

The process's stdin is a socket, on which the starter sends a pickled `Job`. It replies with a line
of JSON once the run's checks have passed or failed. If the socket closes before the starter has
confirmed the reply, the run stops, so no run continues without the user knowing.
"""

import asyncio
import json
import os
import pickle
import socket
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypedDict

import anyio

from hmz.flows import InputError
from hmz.plugins import RUN_MARK, limits


class DetachedOptions(TypedDict, total=False):
    """The keyword arguments of `Hmz.run` that a detached run takes."""

    debug: bool
    quiet: bool | None
    max_cost: float | str | None
    max_turns: int | None
    deny: Sequence[str]
    writable: Sequence[str | os.PathLike[str]]
    fence: bool | None
    gateway: bool | None


@dataclass(frozen=True)
class DetachedRun:
    """A run that has passed its checks, and is running in another process."""

    id: str
    notices: list[str]
    """What hmz said as the run started, such as which ceiling it has."""


@dataclass(frozen=True)
class Job:
    """A call of a method of `Hmz(folder)`."""

    folder: Path
    method: Literal["run", "resume"]
    arguments: dict[str, Any]


async def start(job: Job) -> DetachedRun:
    """Return once the run has passed its checks. Cancelling this stops the run."""
    # With -P, a project's own modules cannot stand in for hmz's.
    command = [sys.executable, "-P", "-m", "hmz.sdk._detached_main"]
    ours, theirs = socket.socketpair()
    reader, writer = await asyncio.open_connection(sock=ours, limit=limits.TASK_BYTES)
    with closing(writer):
        with theirs:
            # This returns once the process has forked and let go of its standard streams.
            forked = await anyio.run_process(
                command,
                stdin=theirs.fileno(),
                env={**os.environ, RUN_MARK: ""},
                start_new_session=True,
                check=False,
            )
        line = b""
        with suppress(ConnectionError):
            writer.write(pickle.dumps(job))
            line = await reader.readline()
        if not line:
            reason = forked.stderr.decode(errors="replace").strip() or "to see why, do not detach"
            raise InputError(f"the run's process ended before its checks had passed: {reason}")
        reply = json.loads(line)
        if "error" in reply:
            raise InputError(reply["error"])
        writer.write(b"\n")
    return DetachedRun(reply["id"], reply["notices"])
