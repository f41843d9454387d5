"""`hmz runs`."""

import asyncio
import itertools
import os
import sys
import time
from collections import deque
from pathlib import Path
from typing import Annotated, Any

import typer

from hmz.cli._output import JsonFlag, Output
from hmz.cli._trace import write_trace
from hmz.flows import InputError
from hmz.plugins import events
from hmz.runs import read_seconds
from hmz.sdk import History, Hmz, RunSummary
from hmz.sdk.display import CallTree, Node, Transcript, brief, dollars, span, spent_of

application = typer.Typer()

_Run = Annotated[str, typer.Argument(metavar="[RUN]", help="An id, a prefix of one, or last.")]

_STOP_SECONDS = 30


@application.callback(invoke_without_command=True)
def default(context: typer.Context, as_json: JsonFlag = False) -> None:
    if context.invoked_subcommand is None:
        list_runs(as_json=as_json)


@application.command("list")
def list_runs(
    limit: Annotated[int | None, typer.Option("-n", min=1, help="Only the newest N.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Every recorded run, newest first."""
    output, runs = Output(sys.stdout), list(itertools.islice(Hmz().runs, limit))
    if as_json:
        output.json([vars(run) for run in runs])
    elif runs:
        heading = ("RUN", "STATUS", "FLOW", "STARTED", "TIME", "COST", "TASK")
        output.table([heading, *map(_row, runs)])
    else:
        output.line("No run has been recorded yet.")


@application.command()
def show(
    run: _Run = "last",
    follow: Annotated[bool, typer.Option("--follow", help="Keep up with a live run.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """A run's transcript, then its calls with what each cost."""
    runs, tree, transcript = Hmz().runs, CallTree(), Transcript()
    output = Output(sys.stdout, on_closed=sys.exit)
    summary = runs.get(run)

    def tell(event: events.Event) -> None:
        tree.add(event)
        if not as_json:
            for line in transcript.lines(event):
                output.line(*line)
        elif follow:
            output.json(event.to_json())

    async def keep_up() -> None:
        async for event in runs.follow(summary.id):
            tell(event)

    if not as_json and summary.status != "unreadable":
        output.line(f"{summary.name} in {summary.folder}: {brief(summary.task)}\n", "bold")
    if follow:
        asyncio.run(keep_up())
    else:
        for event in runs.events(summary.id):
            tell(event)
    summary = runs.get(summary.id)
    if summary.status == "crashed":
        tree.interrupt("crashed")
    if not as_json:
        _show_tree(output, summary, tree)
        if summary.status == "crashed" and transcript.is_resumable:
            output.line(f"To go on: hmz resume {summary.id}", "dim")
    elif not follow:
        output.json({**vars(summary), "calls": [_node_json(root) for root in tree.roots]})


@application.command()
def trace(
    run: _Run = "last",
    file: Annotated[
        Path | None, typer.Option("-o", "--output", help="Else RUN.trace.json.")
    ] = None,
) -> None:
    """Write a run's timeline, for Perfetto to open."""
    runs = Hmz().runs
    run_id = runs.get(run).id
    file = file or Path(f"{run_id}.trace.json")
    # Damage is met before an earlier trace is overwritten.
    deque(runs.events(run_id), maxlen=0)
    try:
        # It holds prompts and commands, as the record does.
        with open(file, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as opened:
            write_trace(runs.events(run_id), opened)
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}. Name another with -o") from None
    Output(sys.stdout).line(str(file))


@application.command()
def stop(
    run: Annotated[
        str | None,
        typer.Argument(metavar="[RUN]", help="An id, a prefix of one, or last. Else the live one."),
    ] = None,
) -> None:
    """Stop a live run, as Ctrl-C would, and wait for it to unwind."""
    runs, output = Hmz().runs, Output(sys.stdout)
    run_id = runs.stop(_only_live(runs) if run is None else run).id
    deadline = time.monotonic() + _STOP_SECONDS
    while (summary := runs.get(run_id)).status == "running":
        if time.monotonic() > deadline:
            output.line(f"{run_id} is still unwinding: stop it again to end it at once", "yellow")
            raise typer.Exit(1)
        time.sleep(0.1)
    output.line(f"{run_id} {summary.status} · {spent_of(summary.usage, {})}")


@application.command()
def prune(
    older_than: Annotated[str, typer.Option(help="Since its last event: 0, 12h, 30d.")] = "30d",
    unfinished: Annotated[
        bool, typer.Option("--unfinished", help="Those that could resume too.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
) -> None:
    """Remove the records of old runs that finished. A live run is never removed."""
    try:
        cutoff = time.time() - read_seconds(older_than)
    except ValueError:
        raise InputError(
            f"--older-than takes a time such as 12h or 30d, not {older_than!r}"
        ) from None
    runs = Hmz().runs
    listed = list(runs)
    old = [
        run
        for run in listed
        if run.status not in ("running", "unreadable")
        and runs.path(run.id).stat().st_mtime <= cutoff
    ]
    doomed = [run for run in old if unfinished or run.status == "done"]
    for run in () if dry_run else doomed:
        runs.remove(run.id)
    said = f"{'Would remove' if dry_run else 'Removed'} {len(doomed)} older than {older_than}."
    if spared := len(old) - len(doomed):
        said += f" Kept {spared} that could be resumed: --unfinished removes those too."
    if unreadable := sum(run.status == "unreadable" for run in listed):
        said += f" Kept {unreadable} that cannot be read: `hmz runs list` names the files."
    Output(sys.stdout).line(said)


def _only_live(runs: History) -> str:
    live = [run for run in runs if run.status == "running"]
    if not live:
        raise InputError("no run is going: see `hmz runs list`")
    if len(live) > 1:
        choices = ", ".join(f"{run.id} ({run.name} in {run.folder})" for run in live)
        raise InputError(f"{len(live)} runs are going: name one of {choices}")
    return live[0].id


def _row(run: RunSummary) -> tuple[str, ...]:
    if run.status == "unreadable":
        return run.id, run.status, "", "", "", "", run.error or ""
    status = "done (False)" if run.status == "done" and run.result is False else run.status
    started = time.strftime("%b %d %H:%M", time.localtime(run.at))
    spent = span(run.usage["duration"]), dollars(run.usage["cost"])
    return run.id, status, run.name, started, *spent, run.task[:60]


def _show_tree(output: Output, summary: RunSummary, tree: CallTree) -> None:
    rows = [("CALL", "STATUS", "COST", "BY ROLE")]
    for root in tree.roots:
        for depth, node in root.walk():
            if node.kind == "call":
                roles = ", ".join(
                    f"{role} {dollars(cost)}" for role, cost in node.cost_by_role.items()
                )
                rows.append(("· " * depth + node.label, node.status, dollars(node.cost), roles))
    output.line()
    output.table(rows)
    output.line(f"\n{summary.id} {summary.status} · {spent_of(summary.usage, {})}", "bold")
    if summary.error:
        output.line(summary.error)


def _node_json(node: Node) -> dict[str, Any]:
    told = {name: value for name, value in vars(node).items() if name != "parent"}
    return told | {"children": [_node_json(child) for child in node.children]}
