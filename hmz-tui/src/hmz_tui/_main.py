"""`hmz prompt`: check the arguments, run the app, and stop its run on the way out."""

import os
import signal
import sys
from typing import Annotated

import typer

from hmz.flows import InputError
from hmz.plugins import mark_process
from hmz.sdk import Hmz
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
    if not (sys.stdin.isatty() and sys.stdout.isatty()) or os.environ.get("TERM") == "dumb":
        raise InputError("the prompt needs a terminal: in a script, use `hmz exec`")

    from hmz_tui._app import PromptApp

    mark_process()
    app = PromptApp(hmz, agent)
    sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: app.queue_signal(number))
    with reserved_terminal(app.note) as print_to_terminal:
        try:
            app.run()
        finally:
            has_ended = app.controller.shut_down()
        if summary := app.controller.exit_summary():
            print_to_terminal(summary)
    status = app.return_code or 0
    if not has_ended:
        # The flow did not stop in time. Each machine's supervisor kills the processes it started.
        os._exit(status or 1)
    raise typer.Exit(status)
