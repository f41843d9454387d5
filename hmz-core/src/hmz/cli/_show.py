"""`hmz runs show` and `hmz runs report`."""

import asyncio
import sys
from dataclasses import asdict
from typing import Annotated, Any

import typer

from hmz.cli._completers import RunArgument
from hmz.cli._output import JsonFlag, Output
from hmz.flows import InputError, RecordError
from hmz.plugins import events
from hmz.sdk import Hmz, RunSummary
from hmz.sdk.display import (
    CallTree,
    FullTranscript,
    Node,
    Transcript,
    answer_command,
    brief,
    cost_of,
    make_report,
    question_lines,
    report_markdown,
    spent_of,
)

_LABEL_WIDTH = 50


def show(
    run: RunArgument = "last",
    follow: Annotated[
        bool, typer.Option("--follow", help="Keep printing until the run ends.")
    ] = False,
    full: Annotated[
        bool, typer.Option("--full", help="Add prompts, tool output, commands and tracebacks.")
    ] = False,
    call: Annotated[
        int | None,
        typer.Option(metavar="N", help="Show only this call and those below it."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show a run's transcript, then its calls and what each cost."""
    runs, tree = Hmz().runs, CallTree()
    transcript = FullTranscript() if full else Transcript(shows_questions=True)
    output = Output(sys.stdout, on_closed=sys.exit)
    summary = runs.get(run)
    chosen = None if call is None else _CallFilter(call)
    listed: list[dict[str, Any]] = []

    def print_event(event: events.Event) -> None:
        if chosen and not chosen.accepts(event):
            # The transcript still needs the labels of the calls above.
            transcript.labels.add(event)
            if isinstance(event, events.RunStarted | events.RunEnded):
                tree.add(event)
            return
        tree.add(event)
        if not as_json:
            for line in transcript.lines(event):
                output.line(*line)
        elif follow:
            output.json(event.to_json())
        elif full:
            listed.append(event.to_json())

    async def follow_events() -> None:
        async for event in runs.follow(summary.id):
            print_event(event)

    if not as_json and summary.status != "unreadable":
        output.line(f"{summary.name} in {summary.folder}: {brief(summary.task)}\n", "bold")
    if follow:
        asyncio.run(follow_events())
    else:
        with output.batching_lines():
            for event in runs.events(summary.id, with_state=as_json):
                print_event(event)
    if chosen and not tree.roots:
        raise InputError(
            f"run {summary.id} has no call {call}: `hmz runs show {summary.id} --full` numbers them"
        )
    summary = runs.get(summary.id)
    if summary.status == "crashed":
        tree.interrupt("crashed")
    if not as_json:
        _print_calls(output, summary, tree, with_numbers=full)
        if summary.status == "crashed" and transcript.is_resumable:
            output.line(f"To resume: hmz resume {summary.id}", "dim")
        for question in summary.questions:
            print_question(output, summary.id, question)
        if (printed := runs.output_path(summary.id)).is_file() and printed.stat().st_size:
            output.line(f"Its process has also written to {printed}", "dim")
    elif not follow:
        calls = [_node_json(root) for root in tree.roots]
        output.json({**vars(summary), "calls": calls} | ({"events": listed} if full else {}))


def report(run: RunArgument = "last", as_json: JsonFlag = False) -> None:
    """Print a run's outcome, its tasks and what to do next, as Markdown for a pull request."""
    runs, output = Hmz().runs, Output(sys.stdout)
    summary = runs.get(run)
    if summary.status == "unreadable":
        raise RecordError(summary.error)
    made = make_report(summary, runs.events(summary.id, with_state=False))
    if as_json:
        fields = asdict(made)
        output.json(fields.pop("run") | fields)
    else:
        output.write(report_markdown(made))


def print_question(output: Output, run: str, question: dict[str, Any]) -> None:
    for line in question_lines(question):
        output.line(*line)
    output.line(f"To answer: {answer_command(run, question)}", "dim")


class _CallFilter:
    """Picks out the events of one call, and of the calls and sessions below it."""

    def __init__(self, call: int) -> None:
        self._calls = {call}
        self._sessions: set[int] = set()

    def accepts(self, event: events.Event) -> bool:
        match event:
            case events.CallStarted() if event.parent in self._calls:
                self._calls.add(event.call)
            case events.SessionOpened() if event.call in self._calls:
                self._sessions.add(event.session)
        if hasattr(event, "session"):
            return event.session in self._sessions
        return getattr(event, "call", None) in self._calls


def _print_calls(output: Output, summary: RunSummary, tree: CallTree, with_numbers: bool) -> None:
    rows = [("NO.", "CALL", "STATUS", "COST", "BY ROLE")]
    for root in tree.roots:
        for depth, node in root.walk():
            if node.kind == "call" or node.given_label:
                number = str(node.number) if node.kind == "call" else ""
                name = "· " * depth + (brief(node.given_label, _LABEL_WIDTH) or node.label)
                status = "done (False)" if node.returned_false else node.status
                cost = cost_of(node.cost, priced=node.priced)
                rows.append((number, name, status, cost, _cost_by_role(node)))
    heading, *body = rows if with_numbers else [row[1:] for row in rows]
    output.line()
    output.table(heading, body)
    spent = spent_of(summary.usage, {}, priced=summary.priced)
    state = "waiting" if summary.questions else summary.status
    output.line(f"\n{summary.id} {state} · {spent}", "bold")
    if summary.error:
        output.line(summary.error)


def _cost_by_role(node: Node) -> str:
    if node.kind == "session":
        return node.label
    return ", ".join(
        f"{role} {cost_of(cost, priced=role not in node.unpriced_roles)}"
        for role, cost in node.cost_by_role.items()
    )


def _node_json(node: Node) -> dict[str, Any]:
    fields = {name: value for name, value in vars(node).items() if name != "parent"}
    return fields | {"children": [_node_json(child) for child in node.children]}
