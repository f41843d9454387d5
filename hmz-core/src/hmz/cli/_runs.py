"""`hmz runs`."""

import itertools
import os
import sys
import time
from collections import deque
from pathlib import Path
from typing import Annotated

import typer

from hmz.cli._completers import RunArgument
from hmz.cli._control import answer, steer, stop, wait
from hmz.cli._output import JsonFlag, Output
from hmz.cli._show import print_question, report, show
from hmz.cli._text_command import TextCommand
from hmz.cli._trace import write_trace
from hmz.config import read_seconds
from hmz.flows import InputError, RecordError
from hmz.sdk import History, Hmz, RunSummary
from hmz.sdk.display import brief, cost_of, span

app = typer.Typer()

_AGENTS_WIDTH = 40


@app.callback(invoke_without_command=True)
def default(context: typer.Context, as_json: JsonFlag = False) -> None:
    if context.invoked_subcommand is None:
        list_runs(as_json=as_json)


@app.command("list")
def list_runs(
    limit: Annotated[int | None, typer.Option("-n", min=1, help="List only the newest N.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the recorded runs, newest first."""
    output, runs = Output(sys.stdout), list(itertools.islice(Hmz().runs, limit))
    if as_json:
        output.json([vars(run) for run in runs])
    elif runs:
        heading = ("RUN", "STATUS", "FLOW", "STARTED", "TIME", "COST", "AGENTS", "TASK")
        output.table(heading, [_row(run) for run in runs])
        for run in runs:
            for question in run.questions:
                output.line()
                print_question(output, run.id, question)
    else:
        output.line("No run has been recorded yet.")


app.command()(show)
app.command()(report)


@app.command()
def trace(
    run: RunArgument = "last",
    file: Annotated[
        Path | None,
        typer.Option("-o", "--output", help="The file to write. Defaults to RUN.trace.json."),
    ] = None,
) -> None:
    """Write a run's timeline as a trace file that Perfetto can open."""
    runs = Hmz().runs
    run_id = runs.get(run).id
    file = file or Path(f"{run_id}.trace.json")
    # Read the whole record first, so that a damaged one fails before an old trace is overwritten.
    deque(runs.events(run_id), maxlen=0)
    try:
        # Only the owner may read it: like the record, it holds prompts and commands.
        with open(file, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as opened:
            write_trace(runs.events(run_id), opened)
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}. Name another with -o") from None
    Output(sys.stdout).line(str(file))


app.command(cls=TextCommand)(answer)
app.command(cls=TextCommand)(steer)
app.command()(wait)
app.command()(stop)


@app.command()
def prune(
    older_than: Annotated[
        str, typer.Option(help="Time since the run's last event, such as 0, 12h or 30d.")
    ] = "30d",
    unfinished: Annotated[
        bool, typer.Option("--unfinished", help="Also remove runs that could be resumed.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Count the runs, but remove nothing.")
    ] = False,
) -> None:
    """Remove the records of old, finished runs. A run that is running is never removed.

    The work in an unfinished run's worktrees is saved first, as when a run ends.
    """
    try:
        cutoff = time.time() - read_seconds(older_than)
    except ValueError:
        raise InputError(
            f"--older-than takes a time such as 12h or 30d, not {older_than!r}"
        ) from None
    runs, output = Hmz().runs, Output(sys.stdout)
    listed = list(runs)
    old = [
        run
        for run in listed
        if run.status not in ("running", "unreadable")
        and runs.path(run.id).stat().st_mtime <= cutoff
    ]
    to_remove = [run for run in old if unfinished or run.status == "done"]
    removed = len(to_remove) if dry_run else sum(_remove(runs, run, output) for run in to_remove)
    for log in () if dry_run else runs.logs_without_records():
        if log.stat().st_mtime <= cutoff:
            log.unlink()
    message = f"{'Would remove' if dry_run else 'Removed'} {removed} older than {older_than}."
    if kept := len(old) - len(to_remove):
        message += f" Kept {kept} that could be resumed: --unfinished removes those too."
    if unreadable := sum(run.status == "unreadable" for run in listed):
        message += f" Kept {unreadable} that cannot be read: `hmz runs list` names the files."
    output.line(message)
    if removed < len(to_remove):
        raise typer.Exit(1)


def _remove(runs: History, run: RunSummary, output: Output) -> bool:
    """Remove a run, and say where its work is. Return False if it had to be kept."""
    try:
        notes = runs.remove(run.id)
    except (InputError, RecordError) as error:
        output.line(str(error), "yellow")
        return False
    for note in notes:
        output.line(f"{run.id}: {note}")
    return True


def _row(run: RunSummary) -> tuple[str, ...]:
    if run.status == "unreadable":
        return run.id, run.status, "", "", "", "", "", run.error or ""
    status = "done (False)" if run.status == "done" and run.result is False else run.status
    started = time.strftime("%b %d %H:%M", time.localtime(run.at))
    spent = span(run.usage["duration"]), cost_of(run.usage["cost"], priced=run.priced)
    agents = brief(", ".join(dict.fromkeys(run.agents.values())), _AGENTS_WIDTH)
    return (
        run.id,
        "waiting" if run.questions else status,
        run.name,
        started,
        *spent,
        agents,
        run.task[:60],
    )
