"""One run's events, folded into what the screen shows.

The run's own thread folds them as they come and the screen looks when it is ready, so there is no
queue between the two that could grow.
"""

import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from hmz.plugins import events
from hmz.sdk.display import CallTree, Node, Transcript, spent_of
from hmz_tui._scrollback import Scrollback

CHAT = "chat"

# Of the colours that do not mean an error, the one that reads on both white and black.
_PERSONS_STYLE = "bold ansi_magenta"
_DRAFT_CHARACTERS = 4_000
_ENDED_NODES = 200
_EVENTS_PER_BREATH = 10
_BREATH_SECONDS = 0.0002


class Branch(NamedTuple):
    """A call or a session, as a row of the tree."""

    guide: str
    label: str
    status: str
    cost: float
    output_tokens: int
    call: int | None
    session: int | None


class RunView:
    def __init__(self, scrollback: Scrollback) -> None:
        self.scrollback = scrollback
        self.started: events.RunStarted | None = None
        self.is_live = False
        self.is_resumable = False
        self.changes = 0
        self._transcript = Transcript(resume_with="/resume")
        self._tree = CallTree(keep=_ENDED_NODES)
        self._calls: dict[int, events.CallStarted] = {}
        self._working: dict[int, str] = {}
        self._drafts: dict[int, str] = {}
        self._usage: dict[str, Any] = {}
        self._began = 0.0
        self._last_question = ""
        self._identity = object()
        self._lock = threading.RLock()

    def add(self, event: events.Event) -> None:
        if self.changes % _EVENTS_PER_BREATH == 0:
            # A busy run lets go of the interpreter so often, and so briefly, that a thread which
            # waits for it neither gets it nor is given it.
            time.sleep(_BREATH_SECONDS)
        with self._lock:
            self.changes += 1
            if isinstance(event, events.Saying):
                draft = self._drafts.get(event.session, "") + event.delta
                self._drafts[event.session] = draft[-_DRAFT_CHARACTERS:]
                return
            self._tree.add(event)
            self._follow(event)
            source = self.source(getattr(event, "session", None))
            for text, style in self._transcript.lines(event):
                self.scrollback.write(text, style, source)

    def end(self) -> None:
        """No more events will come, though a run that crashed never said so."""
        with self._lock:
            self.is_live = False
            self._calls, self._working, self._drafts = {}, {}, {}
            self._tree.interrupt("crashed")
            self.changes += 1

    def source(self, session: int | None) -> object:
        """What marks a session's lines in a scrollback that other runs write to as well."""
        return None if session is None else (self._identity, session)

    def show_question(self, prompt: str) -> None:
        self._last_question = prompt
        if prompt:
            self.scrollback.gap()
            self.scrollback.write(_marked("?", prompt), _PERSONS_STYLE)

    def working(self) -> dict[int, str]:
        """The role of each session that is taking a turn."""
        return self._working.copy()

    def drafts(self) -> dict[int, str]:
        """The end of what each session is in the middle of saying."""
        return self._drafts.copy()

    def chain(self) -> list[str]:
        """The newest call that is going, after its callers."""
        calls = self._calls.copy()
        call = calls[max(calls)] if calls else None
        names = []
        while call is not None and call.parent is not None:
            names.append(_name(call.ref))
            call = calls.get(call.parent)
        return [self.started.name, *reversed(names)] if self.started else []

    def spend(self) -> str:
        if self.started is None:
            return ""
        elapsed = {"duration": max(time.time() - self._began, 0)} if self.is_live else {}
        return spent_of(self._usage | elapsed, self.started.budget)

    def branches(self) -> list[Branch]:
        with self._lock:
            return list(self._branches(self._tree.roots, None))

    def _branches(self, nodes: Sequence[Node], indent: str | None) -> Iterator[Branch]:
        for node in nodes:
            fork, stem = ("└ ", "  ") if node is nodes[-1] else ("├ ", "│ ")
            is_session = node.kind == "session"
            label = f"{node.label}#{node.number} {node.agent}" if is_session else _name(node.label)
            yield Branch(
                guide="" if indent is None else indent + fork,
                label=label + (f" ({node.forgotten} earlier left out)" * bool(node.forgotten)),
                status=node.status,
                cost=node.cost,
                output_tokens=node.output_tokens,
                call=None if is_session else node.number,
                session=node.number if is_session else None,
            )
            yield from self._branches(node.children, "" if indent is None else indent + stem)

    def _follow(self, event: events.Event) -> None:
        match event:
            case events.RunStarted():
                self.end()
                self.started, self.is_live, self._usage = event, True, event.usage
                self._began = event.at - event.usage["duration"]
                self._introduce(event)
            case events.CallStarted():
                self._calls[event.call] = event
                self.is_resumable |= event.resumable
            case events.CallEnded():
                self._calls.pop(event.call, None)
            case events.TurnStarted():
                self._working[event.session] = event.role
            case events.Said() | events.Retrying():
                self._drafts.pop(event.session, None)
            case events.TurnEnded():
                self._drafts.pop(event.session, None)
                self._working.pop(event.session, None)
            case events.Spent():
                self._usage = event.total
            case events.Answered():
                if event.prompt != self._last_question:
                    self.show_question(event.prompt)
                if event.answer:
                    self._echo(event.answer)
            case events.RunEnded():
                self._usage = event.usage
                self.end()

    def _introduce(self, started: events.RunStarted) -> None:
        if started.resumed:
            self.scrollback.gap()
        elif started.name == CHAT:
            self._echo(started.task)
        else:
            cast = " · ".join(f"{role} is {agent}" for role, agent in started.agents.items())
            self._echo(f"${started.name} {started.task}", cast)

    def _echo(self, text: str, aside: str = "") -> None:
        self.scrollback.gap()
        self.scrollback.write(_marked(">", text), _PERSONS_STYLE)
        if aside:
            self.scrollback.write(f"  {aside}", "dim")
        self.scrollback.gap()


def _marked(mark: str, text: str) -> str:
    return f"{mark} " + text.strip().replace("\n", "\n  ")


def _name(ref: str) -> str:
    return ref.rpartition(":")[2]
