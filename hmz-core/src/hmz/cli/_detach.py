"""`--detach`, for `hmz exec` and `hmz resume`."""

import asyncio
import signal
import sys
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn

import typer

from hmz.cli._output import Output
from hmz.flows import InputError
from hmz.records import find_unfinished
from hmz.sdk import DetachedRun, Hmz


def detach_and_exit(
    start: Callable[[], Coroutine[Any, Any, DetachedRun]], as_json: bool, quiet: bool | None
) -> NoReturn:
    """Start a detached run. Print its id on stdout, and everything else on stderr."""
    if as_json:
        raise InputError(
            "--detach prints only the run's id: for its events, "
            "use `hmz runs show RUN --follow --json`"
        )
    try:
        run = asyncio.run(start())
    except KeyboardInterrupt:
        raise typer.Exit(128 + signal.SIGINT) from None
    Output(sys.stdout).line(run.id)
    errors = Output(sys.stderr)
    for notice in run.notices:
        errors.line(f"· {notice}", "dim")
    if not quiet:
        errors.line(f"The run goes on, detached. To watch it: hmz attach {run.id}", "dim")
    raise typer.Exit


def was_detached(hmz: Hmz, run: str | None) -> bool:
    """Return True if the run that `hmz resume` would continue was last running detached."""
    try:
        return hmz.runs.was_detached(run or find_unfinished(hmz.runs, hmz.folder, None, None).id)
    except (InputError, OSError):
        return False  # Resuming it reports that.
