"""`--detach`, for `hmz exec` and `hmz resume`."""

import asyncio
import signal
import sys
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, NoReturn

import typer

from hmz.cli._output import Output, print_error
from hmz.flows import InputError
from hmz.plugins import events
from hmz.records import find_unfinished
from hmz.sdk import DetachedRun, Hmz

_FIRST_SECONDS = 3
_SIGNS_OF_WORK = (events.TurnStarted, events.Asked, events.Printed, events.ArtifactSet)


def detach_and_exit(
    command: str,
    start: Callable[[], Coroutine[Any, Any, DetachedRun]],
    as_json: bool,
    quiet: bool | None,
) -> NoReturn:
    """Start a detached run. Print its id on stdout, and everything else on stderr.

    Exit 1 if the flow fails as soon as it is called, as on a mistyped path.
    """
    if as_json:
        raise InputError(
            "--detach prints only the run's id: for its events, "
            "use `hmz runs show RUN --follow --json`"
        )
    since = time.time()
    try:
        run = asyncio.run(start())
    except KeyboardInterrupt:
        raise typer.Exit(128 + signal.SIGINT) from None
    Output(sys.stdout).line(run.id)
    errors = Output(sys.stderr)
    for notice in run.notices:
        errors.line(f"· {notice}", "dim")
    if error := asyncio.run(_immediate_error(run.id, since)):
        print_error(command, error)
        raise typer.Exit(1)
    if not quiet:
        errors.line(f"The run goes on, detached. To watch it: hmz attach {run.id}", "dim")
    raise typer.Exit


async def _immediate_error(run: str, since: float) -> str | None:
    """Return the run's error if it fails before any sign of work, within a few seconds."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_FIRST_SECONDS):
            async for _, event in Hmz().control(run).follow():
                if event.at < since:
                    continue
                if isinstance(event, _SIGNS_OF_WORK):
                    break
                if isinstance(event, events.RunEnded) and event.status == "failed":
                    return event.error
    return None


def was_detached(hmz: Hmz, run: str | None) -> bool:
    """Return True if the run that `hmz resume` would continue was last running detached."""
    try:
        return hmz.runs.was_detached(run or find_unfinished(hmz.runs, hmz.folder, None, None).id)
    except (InputError, OSError):
        return False  # Resuming it reports that.
