"""A run's events as lines for a person."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, Literal, TypeAlias

from hmz.plugins import events
from hmz.sdk.display._amounts import count, dollars, span, spent_of

Style: TypeAlias = Literal["", "bold", "dim", "red", "green", "yellow"]
Line: TypeAlias = tuple[str, Style]

_TELLING_INPUTS = (
    "command",
    "file_path",
    "path",
    "pattern",
    "url",
    "query",
    "description",
    "skill",
)
_BRIEF = 160
_PROMPTED = {"steer": "steered", "stop_hook": "kept going", "repair": "asked to mend its answer"}
_ENDINGS: dict[events.Status, Line] = {
    "done": ("finished", "green"),
    "failed": ("failed", "red"),
    "spent": ("spent its budget", "yellow"),
    "stopped": ("was stopped", "yellow"),
    "refused": ("was refused", "red"),
}


class Transcript:
    """Remembers only the turns under way, and the notes for the summary.

    `resume_with` is a command to offer in place of `hmz resume`: one that takes a run's id, and
    itself asks for a larger budget.
    """

    def __init__(self, *, resume_with: str | None = None) -> None:
        self.started: events.RunStarted | None = None
        self.working: dict[int, str] = {}
        self._notes: list[str] = []
        self._resume_with = resume_with
        self.is_resumable = False

    def lines(self, event: events.Event) -> Iterator[Line]:
        match event:
            case events.RunStarted():
                self.started = event
                self.working.clear()
                if event.resumed:
                    yield f"✻ Resuming {event.run} · {spent_of(event.usage, event.budget)}", "dim"
            case events.CallStarted():
                self.is_resumable |= event.resumable
            case events.TurnStarted():
                self.working[event.session] = event.role
                yield f"● {self._name(event.session, event.role)} is working", "bold"
            case events.Said():
                yield self._spoken(event.session, event.role, event.text), ""
            case events.ToolCalled():
                yield (
                    self._spoken(event.session, event.role, f"{event.tool}({_gist(event.input)})"),
                    "dim",
                )
            case events.Prompted():
                yield f"● {event.role} was {_PROMPTED[event.why]}: {brief(event.text)}", "dim"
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
                self._notes.append(event.text)
            case events.Notice():
                yield (
                    (f"! {event.text}", "yellow")
                    if event.level == "warning"
                    else (f"· {event.text}", "dim")
                )
            case events.RunEnded():
                yield from self._summary(event)

    def _name(self, session: int, role: str) -> str:
        """The role, and its session's number while that alone would not say which."""
        is_shared = sum(other == role for other in self.working.values()) > 1
        return f"{role}#{session}" if is_shared else role

    def _spoken(self, session: int, role: str, text: str) -> str:
        who = f"[{self._name(session, role)}] " if len(self.working) > 1 else ""
        # Indented, so that an agent's line cannot pass for one of ours.
        return f"● {who}" + "\n  ".join(text.strip().splitlines())

    def _turn_ended(self, event: events.TurnEnded) -> Iterator[Line]:
        name, usage = self._name(event.session, event.role), event.usage
        self.working.pop(event.session, None)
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
        spent = spent_of(event.usage, self.started.budget)
        yield f"■ {self.started.name} {ending} · {spent} · run {event.run}", style
        for note in self._notes:
            yield "  " + note.replace("\n", "\n  "), ""
        self._notes.clear()
        if event.status != "done" and self.is_resumable:
            larger = "".join(
                f" -p budget.{name}={_more_than(event.usage[name], limit):.10g}"
                for name, limit in self.started.budget.items()
                if name in event.usage and event.usage[name] >= limit
            )
            command, options = (
                (self._resume_with, "") if self._resume_with else ("hmz resume", larger)
            )
            yield f"  To go on: {command} {event.run}{options}", "dim"


def brief(text: str, width: int = _BRIEF) -> str:
    line = " ".join(text[: width * 4].split())
    return line if len(line) <= width else f"{line[: width - 1]}…"


def _more_than(used: float, limit: float) -> float:
    """The next multiple of the limit that leaves some of it."""
    return (used // limit + 1) * limit if limit else 2 * used or 1


def _gist(input: Mapping[str, Any]) -> str:
    telling = next((input[key] for key in _TELLING_INPUTS if isinstance(input.get(key), str)), None)
    return brief(telling or (json.dumps(input, ensure_ascii=False, default=repr) if input else ""))
