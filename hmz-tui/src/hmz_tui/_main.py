"""`hmz prompt` and `hmz attach`: check the arguments, run the app, then stop or detach its run."""

import os
import signal
import sys
from typing import Annotated, NoReturn

import typer

from hmz.flows import InputError
from hmz.plugins import mark_process
from hmz.sdk import Hmz, RunSummary
from hmz_tui._foreground import ForegroundParent
from hmz_tui._terminal import reserved_terminal

# How long a busy run's thread may hold the GIL while the UI thread waits for it.
_SWITCH_INTERVAL_SECONDS = 0.001


def prompt(
    agent: Annotated[
        str | None,
        typer.Option(
            "-a",
            "--agent",
            metavar="CLI[/MODEL[:EFFORT]]",
            help="The agent to chat with. It also fills any role that has no agent yet.",
            autocompletion=lambda: list(Hmz().plugins.drivers),
        ),
    ] = None,
) -> None:
    """Pick, watch, steer and resume flows in the terminal. Type /help in it for the keys."""
    hmz = Hmz()
    # Report invalid settings or a bad -a now, before the screen is taken over.
    _ = hmz.settings
    if agent is not None:
        hmz.agent(agent)
    _require_terminal("`hmz exec`")
    _run_app(hmz, agent, None)


def attach(
    run: Annotated[
        str | None,
        typer.Argument(
            metavar="[RUN]",
            help="A run id, a prefix of one, or 'last'. Defaults to the only running one.",
            autocompletion=lambda: [run.id for run in Hmz().runs if run.status == "running"],
        ),
    ] = None,
) -> None:
    """Open the prompt on a live run, to watch, steer and answer it. Leaving leaves it going."""
    hmz = Hmz()
    summary = hmz.runs.only_running() if run is None else hmz.runs.get(run)
    if summary.status != "running":
        raise InputError(
            f"run {summary.id} is not running (status: {summary.status}): "
            f"see `hmz runs report {summary.id}`"
        )
    _require_terminal(f"`hmz runs show {summary.id} --follow`")
    _run_app(hmz, None, summary)


def _require_terminal(instead: str) -> None:
    if not (sys.stdin.isatty() and sys.stdout.isatty()) or os.environ.get("TERM") == "dumb":
        raise InputError(f"the prompt needs a terminal: in a script, use {instead}")


def _run_app(hmz: Hmz, agent: str | None, watch: RunSummary | None) -> NoReturn:
    parent = ForegroundParent()

    from hmz_tui._app import PromptApp
    from hmz_tui._controller import detached_message
    from hmz_tui._detaching import continue_detached

    mark_process()
    app = PromptApp(hmz, agent, watch)
    sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: app.queue_signal(number))
    with reserved_terminal(app.note) as print_to_terminal:
        try:
            app.run()
        finally:
            detached = app.controller.running if app.run_stdout else None
            has_ended = detached is None and app.controller.shut_down()
        if detached:
            # Textual has just put back the stream from before the run.
            sys.stdout = app.run_stdout
            print_to_terminal(detached_message(detached.run.id, detached.view.ceiling))
        elif summary := app.controller.exit_summary():
            print_to_terminal(summary)
    if detached:
        continue_detached(app.controller, detached, parent)
    status = app.return_code or 0
    if not has_ended:
        # The flow did not stop in time. Each machine's supervisor kills the processes it started.
        os._exit(status or 1)
    raise typer.Exit(status)
