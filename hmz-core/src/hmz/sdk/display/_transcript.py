"""Turning a run's events into the lines of a transcript."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any, Literal, TypeAlias

from hmz.plugins import events
from hmz.sdk.display._amounts import count, dollars, span, spent_of

Style: TypeAlias = Literal["", "bold", "dim", "red", "green", "yellow"]
Line: TypeAlias = tuple[str, Style]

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
_BRIEF_WIDTH = 160
# Stopping takes a moment, so a duration always ends a little past its limit.
_AMOUNTS = ("cost", "output_tokens")
_PROMPT_REASONS = {
    "steer": "steered",
    "stop_hook": "told to continue",
    "repair": "asked to fix its answer",
}
_ENDINGS: dict[events.Status, Line] = {
    "done": ("finished", "green"),
    "failed": ("failed", "red"),
    "spent": ("spent its budget", "yellow"),
    "stopped": ("was stopped", "yellow"),
    "refused": ("was refused", "red"),
}


class Transcript:
    """Formats one run's events as `hmz exec` prints them. It stores none of the lines.

    Args:
        resume_with: The command to suggest instead of `hmz resume`. It is shown with the run's id
            and no budget options, so it must ask for a larger budget itself.

    Attributes:
        started: The latest `RunStarted` event, if there has been one.
        working: The role of each session that is taking a turn, by session number.
        is_resumable: Whether a resumable flow has been called.
    """

    def __init__(self, *, resume_with: str | None = None) -> None:
        self.started: events.RunStarted | None = None
        self.working: dict[int, str] = {}
        self._running_tools: dict[int, dict[str, str]] = {}
        self._summary_notes: list[str] = []
        self._resume_with = resume_with
        self.is_resumable = False

    def lines(self, event: events.Event) -> Iterator[Line]:
        """Yield the text and style of each line for `event`. Pass every event, in order."""
        match event:
            case events.RunStarted():
                self.started = event
                self.working.clear()
                if event.resumed:
                    yield f"✻ Resuming {event.run} · {spent_of(event.usage, event.limits)}", "dim"
            case events.CallStarted():
                self.is_resumable |= event.resumable
            case events.TurnStarted():
                self.working[event.session] = event.role
                yield f"● {self._session_label(event.session, event.role)} is working", "bold"
            case events.Said():
                yield self._agent_line(event.session, event.role, event.text), ""
            case events.ToolCalled():
                call = f"{event.tool}({_summarise_input(event.input)})"
                self._running_tools.setdefault(event.session, {})[event.id] = call
                yield self._agent_line(event.session, event.role, call), "dim"
            case events.ToolFinished():
                yield from self._tool_finished(event)
            case events.Prompted():
                yield f"● {event.role} was {_PROMPT_REASONS[event.why]}: {brief(event.text)}", "dim"
            case events.Retrying():
                when = f"in {span(event.wait)}" if event.wait else "now"
                yield (
                    f"! {event.role}: {brief(event.error, 300)}; trying {event.agent} {when}",
                    "yellow",
                )
            case events.TurnEnded():
                yield from self._turn_ended(event)
            case events.Printed():
                yield event.text, ""
            case events.Notice(level="summary"):
                self._summary_notes.append(event.text)
            case events.Notice():
                yield (
                    (f"! {event.text}", "yellow")
                    if event.level == "warning"
                    else (f"· {event.text}", "dim")
                )
            case events.RunEnded():
                yield from self._summary(event)

    def _session_label(self, session: int, role: str) -> str:
        """Return the role, with the session's number if several sessions of it are working."""
        is_shared = sum(other == role for other in self.working.values()) > 1
        return f"{role}#{session}" if is_shared else role

    def _prefix(self, session: int, role: str) -> str:
        return f"[{self._session_label(session, role)}] " if len(self.working) > 1 else ""

    def _agent_line(self, session: int, role: str, text: str) -> str:
        # Indent the later lines, so that an agent cannot forge a line of hmz's own.
        return f"● {self._prefix(session, role)}" + "\n  ".join(text.strip().splitlines())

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
        counts = [
            f"{kind} {count(usage[f'{kind}_tokens'])}"
            for kind in ("input", "output", "cache_read", "cache_write")
            if usage[f"{kind}_tokens"]
        ]
        if counts or usage["cost"]:
            cost = dollars(usage["cost"]) if event.priced else "cost unknown"
            yield "✻ " + " · ".join(filter(None, (*counts, cost, event.model, name))), "dim"
        if event.status == "done":
            yield f"✻ Worked for {span(usage['duration'])} · {name}", "dim"
        else:
            verb = "Failed" if event.status == "failed" else "Stopped"
            yield f"✻ {verb} after {span(usage['duration'])} · {name}", "yellow"

    def _summary(self, event: events.RunEnded) -> Iterator[Line]:
        if self.started is None or event.status == "refused":
            return
        ending, style = _ENDINGS[event.status]
        if event.status == "done" and event.result is False:
            ending, style = "returned False", "yellow"
        spent = spent_of(event.usage, self.started.limits)
        if any(event.usage[name] > self.started.limits.get(name, math.inf) for name in _AMOUNTS):
            spent, style = f"{spent} · over budget", "yellow" if style == "green" else style
        yield f"■ {self.started.name} {ending} · {spent} · run {event.run}", style
        for note in self._summary_notes:
            yield "  " + note.replace("\n", "\n  "), ""
        self._summary_notes.clear()
        if event.status != "done" and self.is_resumable:
            options = "" if self._resume_with else _larger_limits(self.started, event.usage)
            yield f"  To resume: {self._resume_with or 'hmz resume'} {event.run}{options}", "dim"


def brief(text: str, width: int = _BRIEF_WIDTH) -> str:
    """Collapse `text` to one line of at most `width` characters, ending in `…` if it was cut."""
    line = " ".join(text[: width * 4].split())
    return line if len(line) <= width else f"{line[: width - 1]}…"


def _larger_limits(started: events.RunStarted, usage: Mapping[str, Any]) -> str:
    """Return the options that raise each limit that has been reached."""
    limits = [(f"-p budget.{name}=", usage[name], started.budget.get(name)) for name in usage]
    limits.append(("--max-cost ", usage["cost"], started.options.get("max_cost")))
    return "".join(
        f" {option}{_next_limit(used, limit):.10g}"
        for option, used, limit in limits
        if limit is not None and used >= limit
    )


def _next_limit(used: float, limit: float) -> float:
    """Return a larger limit to suggest: the first multiple of `limit` above `used`."""
    return (used // limit + 1) * limit if limit else 2 * used or 1


def _summarise_input(input: Mapping[str, Any]) -> str:
    summary = next((input[key] for key in _SUMMARY_INPUTS if isinstance(input.get(key), str)), None)
    return brief(summary or (json.dumps(input, ensure_ascii=False, default=repr) if input else ""))
