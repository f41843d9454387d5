"""Turning a run's events into the lines of a transcript."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from hmz.plugins import events
from hmz.sdk.display._amounts import count, dollars, span, spent_of
from hmz.sdk.display._labels import Labels
from hmz.sdk.display._questions import question_lines, question_of
from hmz.sdk.display._summary import ClosingSummary
from hmz.sdk.display._text import Line, brief, indented

# The input that best summarises a tool call, in order of preference.
_SUMMARY_INPUTS = (
    "command",
    "file_path",
    "path",
    "pattern",
    "url",
    "query",
    "description",
    "skill",
)
_STRUCTURE = (events.CallStarted, events.CallEnded, events.SessionOpened, events.SessionClosed)
# Trying every case on these would slow the transcript of a long run.
_FREQUENT_AND_UNSHOWN = (
    events.Spent,
    events.StateWritten,
    events.SessionOpened,
    events.SessionClosed,
)
_TOKEN_KINDS = [
    (kind, f"{kind}_tokens") for kind in ("input", "output", "cache_read", "cache_write")
]
_PROMPT_REASONS = {
    "steer": "steered",
    "stop_hook": "told to continue",
    "repair": "asked to fix its answer",
}


class Transcript:
    """Formats one run's events as `hmz exec` prints them. It stores none of the lines.

    Args:
        resume_with: The command to suggest instead of `hmz resume`. It is shown with the run's id
            and no budget options, so it must ask for a larger budget itself.
        shows_questions: Whether to show questions and answers. Leave it off if a `Person` does.

    Attributes:
        started: The latest `RunStarted` event, if there has been one.
        working: The role of each session that is taking a turn, by session number.
        is_resumable: Whether a resumable flow has been called.
        labels: The labels of the open calls and sessions.
    """

    def __init__(self, *, resume_with: str | None = None, shows_questions: bool = False) -> None:
        self.started: events.RunStarted | None = None
        self.working: dict[int, str] = {}
        self._running_tools: dict[int, dict[str, str]] = {}
        self.labels = Labels()
        self._summary = ClosingSummary(resume_with)
        self.is_resumable = False
        self._shows_questions = shows_questions

    def lines(self, event: events.Event) -> Iterator[Line]:
        """Yield the text and style of each line for `event`. Pass every event, in order."""
        self._summary.add(event)
        if isinstance(event, _STRUCTURE):
            self.labels.add(event)
        if isinstance(event, _FREQUENT_AND_UNSHOWN):
            return
        match event:
            case events.RunStarted():
                self.started = event
                self.working.clear()
                if event.resumed:
                    spent = spent_of(event.usage, event.limits, priced=event.priced)
                    yield f"✻ Resuming {event.run} · {spent}", "dim"
            case events.CallStarted():
                self.is_resumable |= event.resumable
            case events.TurnStarted():
                self.working[event.session] = event.role
                yield f"● {self._session_label(event.session, event.role)} is working", "bold"
            case events.TurnEnded():
                yield from self._turn_ended(event)
            case events.Said():
                yield self._agent_line(event.session, event.role, event.text), ""
            case events.ToolCalled():
                call = f"{event.tool}({_summarise_input(event.input)})"
                self._running_tools.setdefault(event.session, {})[event.id] = call
                yield self._agent_line(event.session, event.role, call), "dim"
            case events.ToolFinished():
                yield from self._tool_finished(event)
            case events.Prompted():
                who = self._labelled(event.session, event.role)
                yield f"● {who} was {_PROMPT_REASONS[event.why]}: {brief(event.text)}", "dim"
            case events.Retrying():
                who = self._labelled(event.session, event.role)
                when = f"in {span(event.wait)}" if event.wait else "now"
                yield (
                    f"! {who}: {brief(event.error, 300)}; trying {event.agent} {when}",
                    "yellow",
                )
            case events.HostRefused():
                yield f"! {event.role} was refused a connection to {event.host}", "yellow"
            case events.Printed():
                yield self.labels.prefix(event.call) + event.text, ""
            case events.Asked() if self._shows_questions and event.prompt:
                yield from question_lines(question_of(event))
            case events.Answered() if self._shows_questions:
                yield f"> {indented(event.answer)}", ""
            case events.Unanswered():
                question = self.labels.prefix(event.call) + brief(event.prompt)
                yield f"? Nobody answered: {question}", "yellow"
            case events.Notice() if event.level != "summary":
                yield (
                    (f"! {event.text}", "yellow")
                    if event.level == "warning"
                    else (f"· {event.text}", "dim")
                )
            case events.RunEnded() if self.started and event.status != "refused":
                yield from self._summary.lines(self.started, event, is_resumable=self.is_resumable)

    def _session_label(self, session: int, role: str) -> str:
        """Return the role and its label, with the session's number if others of that name work."""
        name = self._labelled(session, role)
        is_shared = len(self.working) > 1 and (
            sum(self._labelled(*other) == name for other in self.working.items()) > 1
        )
        return f"{name}#{session}" if is_shared else name

    def _labelled(self, session: int, role: str) -> str:
        label = self.labels.sessions.get(session)
        return f"{label}: {role}" if label else role

    def _prefix(self, session: int, role: str) -> str:
        is_named = len(self.working) > 1 or session in self.labels.sessions
        return f"[{self._session_label(session, role)}] " if is_named else ""

    def _agent_line(self, session: int, role: str, text: str) -> str:
        return f"● {self._prefix(session, role)}{indented(text)}"

    def _tool_finished(self, event: events.ToolFinished) -> Iterator[Line]:
        call = self._running_tools.get(event.session, {}).pop(event.id, "a tool")
        if event.failed:
            who = self._prefix(event.session, event.role)
            outcome = "was refused" if event.refused else "failed"
            text = ": ".join(filter(None, (f"{brief(call, 60)} {outcome}", brief(event.output))))
            yield f"✗ {who}{text}", "yellow"

    def _turn_ended(self, event: events.TurnEnded) -> Iterator[Line]:
        name, usage = self._session_label(event.session, event.role), event.usage
        self.working.pop(event.session, None)
        self._running_tools.pop(event.session, None)
        counts = [f"{kind} {count(usage[key])}" for kind, key in _TOKEN_KINDS if usage[key]]
        if counts or usage["cost"]:
            cost = dollars(usage["cost"]) if event.priced else "cost unknown"
            yield "✻ " + " · ".join(filter(None, (*counts, cost, event.model, name))), "dim"
        if event.status == "done":
            yield f"✻ Worked for {span(usage['duration'])} · {name}", "dim"
        else:
            verb = "Failed" if event.status == "failed" else "Stopped"
            yield f"✻ {verb} after {span(usage['duration'])} · {name}", "yellow"


def _summarise_input(input: Mapping[str, Any]) -> str:
    summary = next((input[key] for key in _SUMMARY_INPUTS if isinstance(input.get(key), str)), None)
    return brief(summary or (json.dumps(input, ensure_ascii=False, default=repr) if input else ""))
