"""`hmz runs answer`, `steer`, `wait` and `stop`."""

import asyncio
import sys
import time
from typing import Annotated

import typer

from hmz.cli._completers import run_ids
from hmz.cli._output import Output
from hmz.cli._show import print_question
from hmz.flows import RecordError
from hmz.plugins import events
from hmz.runs import exit_status_of
from hmz.sdk import Hmz
from hmz.sdk.display import Line, Transcript, brief, question_of, spent_of

_STOP_TIMEOUT_SECONDS = 30

_Run = Annotated[
    str,
    typer.Argument(
        metavar="RUN", help="A run id, a prefix of one, or 'last'.", autocompletion=run_ids
    ),
]


def answer(
    run: _Run,
    text: Annotated[
        str,
        typer.Argument(
            metavar="TEXT", help="The answer, an option's number, or JSON if it has fields."
        ),
    ],
    question: Annotated[
        int | None, typer.Option(metavar="N", help="Which question, if several are waiting.")
    ] = None,
) -> None:
    """Answer a question that a run is waiting on."""
    hmz = Hmz()
    summary = hmz.runs.get(run)
    number = asyncio.run(hmz.control(summary.id).answer(text, question))
    asked = next((one["text"] for one in summary.questions if one["id"] == number), "")
    Output(sys.stdout).line(f"Answered question {number}{asked and ': '}{brief(asked)}")


def steer(
    run: _Run,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="What to tell the agent.")],
    session: Annotated[
        int | None, typer.Option(metavar="N", help="Which session, if several are working.")
    ] = None,
) -> None:
    """Send a message into the turn that an agent is taking."""
    number = asyncio.run(Hmz().control(run).steer(text, session))
    Output(sys.stdout).line(f"Steered session {number}")


def wait(run: _Run) -> None:
    """Wait for a run to end, print its summary, and exit as it did: 1 if it crashed."""
    hmz, output = Hmz(), Output(sys.stdout)
    summary = hmz.runs.get(run)
    if summary.status == "unreadable":
        raise RecordError(summary.error)
    ending = asyncio.run(_follow_to_end(hmz, summary.id))
    if ending is None:
        output.line(f"{summary.id} crashed: see `hmz runs report {summary.id}`", "red")
        raise typer.Exit(1)
    ended, lines = ending
    for line in lines:
        output.line(*line)
    if ended.error and ended.status != "stopped":
        Output(sys.stderr).line(ended.error)
    status = ended.exit_status
    raise typer.Exit(exit_status_of(ended.status, ended.result) if status is None else status)


async def _follow_to_end(hmz: Hmz, run: str) -> tuple[events.RunEnded, list[Line]] | None:
    """Show each question that holds the run up. Return its last event and summary, if it ends."""
    transcript, errors, since = Transcript(), Output(sys.stderr), time.time()
    waiting = {question["id"] for question in hmz.runs.get(run).questions}
    ending = None
    async for _, event in hmz.control(run).follow():
        lines = list(transcript.lines(event))
        ending = (event, lines) if isinstance(event, events.RunEnded) else None
        if isinstance(event, events.Asked) and (event.at > since or event.question in waiting):
            print_question(errors, run, question_of(event))
    return ending


def stop(
    run: Annotated[
        str | None,
        typer.Argument(
            metavar="[RUN]",
            help="A run id, a prefix of one, or 'last'. Defaults to the only running one.",
            autocompletion=run_ids,
        ),
    ] = None,
) -> None:
    """Stop a run, as Ctrl-C would, and wait for it to clean up."""
    runs, output = Hmz().runs, Output(sys.stdout)
    run_id = runs.stop(runs.only_running().id if run is None else run).id
    deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
    while (summary := runs.get(run_id)).status == "running":
        if time.monotonic() > deadline:
            output.line(f"{run_id} is still cleaning up: stop it again to kill it", "yellow")
            raise typer.Exit(1)
        time.sleep(0.1)
    output.line(f"{run_id} {summary.status} · {spent_of(summary.usage, {}, priced=summary.priced)}")
