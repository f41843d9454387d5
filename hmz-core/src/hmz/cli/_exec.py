"""`hmz exec` and `hmz resume`."""

import os
import re
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand

from hmz.cli._output import Output, UnhurriedOutput, complain
from hmz.cli._person import TerminalPerson
from hmz.cli._renderers import JsonRenderer, TerminalRenderer
from hmz.flows import InputError
from hmz.plugins import limits
from hmz.runs import decode_saved
from hmz.sdk import Hmz, Run
from hmz.sdk.display import error_message, flow_traceback

_Params = Annotated[
    list[str] | None,
    typer.Option(
        "-p",
        "--param",
        metavar="KEY=VALUE",
        help="A param of the flow, or budget.cost, budget.duration, budget.output_tokens, "
        "budget.graceful.",
    ),
]
_Json = Annotated[bool, typer.Option("--json", help="Write one event a line.")]


class _TakesATask(TyperCommand):
    allow_extra_args = True

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # A pasted list or front matter starts as an option does.
        if "--" not in args and (tasks := [one for one in args if re.match(r"-+\s", one)]):
            args = [*(one for one in args if one not in tasks), "--", *tasks]
        if extra := super().parse_args(ctx, args):
            raise InputError(f"the task is one argument, but {extra[0]!r} follows it: quote it all")
        return extra


exec_command = typer.Typer()


@exec_command.command(cls=_TakesATask)
def exec_flow(
    task: Annotated[str, typer.Argument(metavar="TASK", help="What to do; - reads it from stdin.")],
    flow: Annotated[
        str, typer.Option("-f", "--flow", metavar="FLOW", help="A name, a path or a git ref.")
    ],
    agents: Annotated[
        list[str] | None,
        typer.Option("-a", "--agent", metavar="AGENT", help="ROLE=CLI[@ACCOUNT][/MODEL[:EFFORT]]"),
    ] = None,
    envs: Annotated[
        list[str] | None,
        typer.Option("-e", "--env", metavar="ENV", help="ROLE=KIND[@WHERE][/WORKDIR]"),
    ] = None,
    params: _Params = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Pick up this flow's newest unfinished run here.")
    ] = False,
    as_json: _Json = False,
) -> None:
    """Run a flow on a task.

    Exits 0 if it returned, 1 if it failed, 2 if it was refused before anything ran, 3 if its
    budget was spent, 4 if it returned False, and 128 plus the signal that stopped it.
    """
    text = _read_task() if task == "-" else task
    _watch(
        "hmz exec",
        lambda **shown: Hmz().run(flow, text, agents, envs, params, resume=resume, **shown),
        as_json,
    )


def resume_run(
    run: Annotated[
        str | None,
        typer.Argument(
            metavar="[RUN]",
            help="An id, a prefix of one, or last. Else the newest unfinished here.",
        ),
    ] = None,
    params: _Params = None,
    as_json: _Json = False,
) -> None:
    """Carry a run on as it was started. Its budget covers all its resumptions."""
    if run is not None:
        # A flow's own relative paths must mean what they did. The run reports a missing folder.
        with suppress(OSError):
            os.chdir(Hmz().runs.get(run).folder)
    _watch("hmz resume", lambda **shown: Hmz().resume(run, params=params, **shown), as_json)


def _read_task() -> str:
    # One byte too many is enough for the run to refuse it.
    data = sys.stdin.buffer.read(limits.TASK_BYTES + 1)
    if len(data) > limits.TASK_BYTES:
        return data.decode("latin-1")
    try:
        text = decode_saved(data)
    except UnicodeDecodeError as error:
        raise InputError(f"the task is not UTF-8 at byte {error.start}: save it as UTF-8") from None
    return text.replace("\r\n", "\n")


def _watch(command: str, make_run: Callable[..., Run], as_json: bool) -> NoReturn:
    shown: dict[str, Any] = {"echo_prints": False, "chdir": True}
    if as_json:
        # What a flow's threads and child processes print must not land among the events.
        output = UnhurriedOutput(os.fdopen(os.dup(1), "w"))
        os.dup2(2, 1)
        shown["observers"] = [JsonRenderer(output)]
    else:
        output = UnhurriedOutput(sys.stdout)
        renderer = TerminalRenderer(output)
        shown["observers"] = [renderer]
        if output.is_terminal and sys.stdin.isatty():
            shown["person"] = TerminalPerson(output, renderer.pause)
    run = make_run(**shown)
    output.on_closed = run.stop
    was_signalled = False
    try:
        run.run()
    except BaseException as raised:
        if run.status is None:
            raise
        was_signalled = isinstance(raised, KeyboardInterrupt | SystemExit)
    output.finish()
    if output.is_closed and run.status == "stopped" and not was_signalled:
        raise typer.Exit(128 + signal.SIGPIPE)
    if run.error is not None and run.status != "stopped":
        if (line := error_message(run)) is not None:
            complain(command, line)
        else:
            Output(sys.stderr).line(flow_traceback(run.error))
    raise typer.Exit(run.exit_status or 0)
