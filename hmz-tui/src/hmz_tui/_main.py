"""`hmz prompt`: checking the arguments, and leaving nothing behind."""

import os
import signal
import sys
from typing import Annotated

import typer

from hmz.flows import InputError
from hmz.plugins import mark_process
from hmz.sdk import Hmz
from hmz_tui._terminal import reserved_terminal

# A run's thread keeps the interpreter for this long each time that the screen's gives it up.
_SWITCH_SECONDS = 0.001


def prompt(
    agent: Annotated[
        str | None,
        typer.Option(
            "-a",
            "--agent",
            metavar="CLI[/MODEL[:EFFORT]]",
            help="The agent to chat with, and for roles not yet set.",
        ),
    ] = None,
) -> None:
    """Pick, watch, steer and resume flows in the terminal. /help there lists the keys."""
    hmz = Hmz()
    _ = hmz.settings
    if agent is not None:
        hmz.agent(agent)
    if not (sys.stdin.isatty() and sys.stdout.isatty()) or os.environ.get("TERM") == "dumb":
        raise InputError("the prompt needs a terminal: in a script, use `hmz exec`")

    from hmz_tui._app import PromptApp

    mark_process()
    app = PromptApp(hmz, agent)
    sys.setswitchinterval(_SWITCH_SECONDS)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: app.signalled(number))
    with reserved_terminal(app.note) as say:
        try:
            app.run()
        finally:
            has_ended = app.desk.wind_up()
        if farewell := app.desk.farewell():
            say(farewell)
    status = app.return_code or 0
    if not has_ended:
        # A flow that will not unwind. Each machine's watchdog ends what it started.
        os._exit(status or 1)
    raise typer.Exit(status)
