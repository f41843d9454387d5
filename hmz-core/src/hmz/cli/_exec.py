"""`hmz exec` and `hmz resume`."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, NoReturn

import typer

from hmz.cli._completers import agent_clis, flow_names, run_ids
from hmz.cli._detach import detach_and_exit, was_detached
from hmz.cli._output import NonBlockingOutput, Output, print_error
from hmz.cli._person import TerminalPerson
from hmz.cli._renderers import JsonRenderer, TranscriptRenderer
from hmz.cli._text_command import TextCommand
from hmz.config import decode_saved
from hmz.flows import InputError
from hmz.plugins import limits
from hmz.sdk import DetachedOptions, Hmz, Run
from hmz.sdk.display import error_message, flow_traceback

_Params = Annotated[
    list[str] | None,
    typer.Option(
        "-p",
        "--param",
        "--params",
        metavar="KEY=VALUE",
        help="Set a param of the flow, or a limit: budget.cost, budget.duration, "
        "budget.output_tokens or budget.graceful.",
    ),
]
_Json = Annotated[bool, typer.Option("--json", help="Print each event as a line of JSON.")]
_Quiet = Annotated[
    bool | None,
    typer.Option(
        "--quiet/--no-quiet",
        help="Print only the result: text as it is, anything else as JSON.",
        show_default=False,
    ),
]
_Debug = Annotated[
    bool,
    typer.Option(
        "--debug",
        help="Write hmz's log, with every line to and from each CLI, to a file beside the record.",
    ),
]
_MaxCost = Annotated[
    str | None,
    typer.Option(metavar="USD", help="Cut off every turn once the run has spent this much."),
]
_MaxTurns = Annotated[
    int | None, typer.Option(metavar="N", help="Run this many turns at once. The others wait.")
]
_Deny = Annotated[
    list[str] | None,
    typer.Option(metavar="RULE", help="Refuse commands that start like this. * is a wildcard."),
]
_Writable = Annotated[
    list[str] | None, typer.Option(metavar="PATH", help="Let every agent write here too.")
]
_Fence = Annotated[
    bool | None,
    typer.Option(
        "--fence/--no-fence",
        help="With --no-fence, agents write wherever you can.",
        show_default=False,
    ),
]
_Gateway = Annotated[
    bool | None,
    typer.Option(
        "--gateway/--no-gateway",
        help="Admit each model request against the hard limits before it is sent, and keep API "
        "keys from the agents.",
        show_default=False,
    ),
]
_Detach = Annotated[
    bool | None,
    typer.Option(
        "--detach/--no-detach",
        help="Print the run's id once its checks have passed, and leave it going without this "
        "terminal. Its questions wait for `hmz runs answer`.",
        show_default=False,
    ),
]


exec_command = typer.Typer()


@exec_command.command(cls=TextCommand)
def exec_flow(
    task: Annotated[
        str, typer.Argument(metavar="TASK", help="What to do, or - to read it from stdin.")
    ],
    flow: Annotated[
        str,
        typer.Option(
            "-f",
            "--flow",
            metavar="FLOW",
            help="The flow's name, path or git ref.",
            autocompletion=flow_names,
        ),
    ],
    agents: Annotated[
        list[str] | None,
        typer.Option(
            "-a",
            "--agent",
            "--agents",
            metavar="AGENT",
            help="The agent for a role: ROLE=CLI[@ACCOUNT][/MODEL[:EFFORT]]",
            autocompletion=agent_clis,
        ),
    ] = None,
    envs: Annotated[
        list[str] | None,
        typer.Option(
            "-e",
            "--env",
            "--envs",
            metavar="ENV",
            help="The environment for a role: ROLE=KIND[@WHERE][/WORKDIR]",
        ),
    ] = None,
    params: _Params = None,
    resume: Annotated[
        bool,
        typer.Option("--resume", help="Resume this flow's newest unfinished run in this folder."),
    ] = False,
    max_cost: _MaxCost = None,
    max_turns: _MaxTurns = None,
    deny: _Deny = None,
    writable: _Writable = None,
    fence: _Fence = None,
    gateway: _Gateway = None,
    detach: _Detach = None,
    as_json: _Json = False,
    quiet: _Quiet = None,
    debug: _Debug = False,
) -> None:
    """Run a flow on a task.

    Exits 0 if the flow returned, 1 if it failed, 2 if it was refused before anything ran, 3 if
    its budget was spent, 4 if it returned False, and 128 + N if signal N stopped it.
    """
    text = _read_task() if task == "-" else task
    options = DetachedOptions(
        debug=debug,
        quiet=quiet,
        max_cost=max_cost,
        max_turns=max_turns,
        deny=deny or (),
        writable=writable or (),
        fence=fence,
        gateway=gateway,
    )
    hmz, arguments = Hmz(), (flow, text, agents, envs, params)
    if detach:
        start = partial(hmz.start_detached, *arguments, resume=resume, **options)
        detach_and_exit("hmz exec", start, as_json, quiet)
    _run_and_exit(
        "hmz exec", partial(hmz.run, *arguments, resume=resume, **options), as_json, quiet
    )


def resume_run(
    run: Annotated[
        str | None,
        typer.Argument(
            metavar="[RUN]",
            help="A run id, a prefix of one, or 'last'. "
            "Defaults to the newest unfinished run in this folder.",
            autocompletion=run_ids,
        ),
    ] = None,
    params: _Params = None,
    max_cost: _MaxCost = None,
    max_turns: _MaxTurns = None,
    deny: _Deny = None,
    writable: _Writable = None,
    fence: _Fence = None,
    gateway: _Gateway = None,
    detach: _Detach = None,
    as_json: _Json = False,
    quiet: _Quiet = None,
    debug: _Debug = False,
) -> None:
    """Resume a run with its original arguments. What it already spent counts against its budget."""
    options = DetachedOptions(
        debug=debug,
        quiet=quiet,
        max_cost=max_cost,
        max_turns=max_turns,
        deny=deny or (),
        writable=writable or (),
        fence=fence,
        gateway=gateway,
    )
    hmz = Hmz()
    if detach is None and not as_json:
        detach = was_detached(hmz, run)
    if detach:
        start = partial(hmz.resume_detached, run, params=params, **options)
        detach_and_exit("hmz resume", start, as_json, quiet)
    if run is not None:
        # Keep the flow's relative paths valid. If the folder is gone, the run reports that.
        with suppress(OSError):
            os.chdir(hmz.runs.get(run).folder)
    _run_and_exit("hmz resume", partial(hmz.resume, run, params=params, **options), as_json, quiet)


def _read_task() -> str:
    # Read one byte past the limit, so that the run rejects a task that is too long.
    data = sys.stdin.buffer.read(limits.TASK_BYTES + 1)
    if len(data) > limits.TASK_BYTES:
        return data.decode("latin-1")
    try:
        text = decode_saved(data)
    except UnicodeDecodeError as error:
        raise InputError(f"the task is not UTF-8 at byte {error.start}: save it as UTF-8") from None
    return text.replace("\r\n", "\n")


def _run_and_exit(
    command: str, make_run: Callable[..., Run], as_json: bool, quiet: bool | None
) -> NoReturn:
    if as_json and quiet:
        raise InputError("--json prints every event and --quiet only the result: choose one")
    options: dict[str, Any] = {"echo_prints": False, "chdir": True}
    if as_json:
        # Point stdout at stderr, so that a flow's threads and children cannot corrupt the JSON.
        output = NonBlockingOutput(os.fdopen(os.dup(1), "w"))
        os.dup2(2, 1)
        options["observers"] = [JsonRenderer(output)]
    else:
        output = NonBlockingOutput(sys.stdout)
        renderer = TranscriptRenderer(output)
        options["observers"] = [renderer]
        if output.is_terminal and sys.stdin.isatty():
            options["person"] = TerminalPerson(output, renderer.pause, renderer.is_quiet)
    run = make_run(**options)
    output.on_closed = run.stop
    was_signalled = False
    try:
        run.run()
    except BaseException as raised:
        if run.status is None:
            raise
        was_signalled = isinstance(raised, KeyboardInterrupt | SystemExit)
    output.drain()
    for notice in run.late_notices:
        Output(sys.stderr).line(f"! {notice}", "yellow")
    if output.is_closed and run.status == "stopped" and not was_signalled:
        raise typer.Exit(128 + signal.SIGPIPE)
    if run.error is not None and run.status != "stopped":
        if (line := error_message(run)) is not None:
            print_error(command, line)
        else:
            Output(sys.stderr).line(flow_traceback(run.error))
    raise typer.Exit(run.exit_status or 0)
