"""The state that the screen shows for one run, built from its events.

The run's thread updates it on each event and the UI thread polls it, so there is no queue between
the two that could grow. `benchmarks/prompt_latency.py` measures key latency and memory.
"""

import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from hmz.plugins import events
from hmz.sdk.display import CallTree, Node, Transcript, brief, cost_of, spent_of
from hmz_tui._scrollback import Scrollback

CHAT = "chat"

# Magenta is readable on both white and black, and does not suggest an error.
_USER_STYLE = "bold ansi_magenta"
_MAX_DRAFT_LENGTH = 4_000
_MAX_ENDED_NODES = 200
_EVENTS_PER_YIELD = 10
_YIELD_SECONDS = 0.0002


class TreeRow(NamedTuple):
    """A call or a session, as a row of the tree."""

    tree_prefix: str
    label: str
    status: str
    cost: str
    output_tokens: int
    call: int | None
    session: int | None


class RunView:
    def __init__(self, scrollback: Scrollback) -> None:
        self.scrollback = scrollback
        self.started: events.RunStarted | None = None
        self.is_live = False
        self.is_resumable = False
        self.ceiling: float | None = None
        """The cost at which a run that was detached is cut off."""
        self.changes = 0
        self._transcript = Transcript(resume_with="/resume")
        self._tree = CallTree(keep=_MAX_ENDED_NODES)
        self._calls: dict[int, events.CallStarted] = {}
        self._working: dict[int, str] = {}
        self._drafts: dict[int, str] = {}
        self._usage: dict[str, Any] = {}
        self._is_priced = True
        self._started_at = 0.0
        self._last_question = ""
        self._identity = object()
        self._lock = threading.RLock()

    def add(self, event: events.Event) -> None:
        if self.changes % _EVENTS_PER_YIELD == 0:
            # Let the UI thread run. A busy run releases the GIL so often and so briefly that a
            # waiting thread neither wins it nor reaches the timeout that would force a switch.
            time.sleep(_YIELD_SECONDS)
        with self._lock:
            self.changes += 1
            if isinstance(event, events.Saying):
                draft = self._drafts.get(event.session, "") + event.delta
                self._drafts[event.session] = draft[-_MAX_DRAFT_LENGTH:]
                return
            self._tree.add(event)
            self._update(event)
            source = self.source(getattr(event, "session", None))
            for text, style in self._transcript.lines(event):
                self.scrollback.write(text, style, source)

    def end(self) -> None:
        """Mark the run as over, even if it crashed and has no `RunEnded` event."""
        with self._lock:
            self.is_live = False
            self._calls, self._working, self._drafts = {}, {}, {}
            self._tree.interrupt("crashed")
            self.changes += 1

    def source(self, session: int | None) -> object:
        """Return the key of a session's lines in the scrollback, which other runs share."""
        return None if session is None else (self._identity, session)

    def show_question(self, prompt: str) -> None:
        self._last_question = prompt
        if prompt:
            self.scrollback.gap()
            self.scrollback.write(_with_marker("?", prompt), _USER_STYLE)

    def working(self) -> dict[int, str]:
        """Return the role, after any label, of each session that is taking a turn."""
        return self._working.copy()

    def drafts(self) -> dict[int, str]:
        """Return the tail of the message that each session is still streaming."""
        return self._drafts.copy()

    def call_chain(self) -> list[str]:
        """Return the flow names from the top-level call down to the newest running one."""
        calls = self._calls.copy()
        call = calls[max(calls)] if calls else None
        names = []
        while call is not None and call.parent is not None:
            names.append(brief(call.label) or _flow_name(call.ref))
            call = calls.get(call.parent)
        return [self.started.name, *reversed(names)] if self.started else []

    def spend(self) -> str:
        if self.started is None:
            return ""
        elapsed = {"duration": max(time.time() - self._started_at, 0)} if self.is_live else {}
        return spent_of(self._usage | elapsed, self.started.limits, priced=self._is_priced)

    def tree_rows(self) -> list[TreeRow]:
        with self._lock:
            return list(self._tree_rows(self._tree.roots, None))

    def _tree_rows(self, nodes: Sequence[Node], indent: str | None) -> Iterator[TreeRow]:
        for node in nodes:
            connector, child_indent = ("└ ", "  ") if node is nodes[-1] else ("├ ", "│ ")
            is_session = node.kind == "session"
            label = (
                f"{node.label}#{node.number} {node.agent}" if is_session else _flow_name(node.label)
            )
            if given := brief(node.given_label):
                label = f"{given}: {label}" if is_session else given
            yield TreeRow(
                tree_prefix="" if indent is None else indent + connector,
                label=label + (f" ({node.forgotten} earlier not shown)" * bool(node.forgotten)),
                status=node.status,
                cost=cost_of(node.cost, priced=node.priced),
                output_tokens=node.output_tokens,
                call=None if is_session else node.number,
                session=node.number if is_session else None,
            )
            yield from self._tree_rows(
                node.children, "" if indent is None else indent + child_indent
            )

    def _update(self, event: events.Event) -> None:
        self._is_priced = self._is_priced and not events.is_unpriced(event)
        match event:
            case events.RunStarted():
                self.end()
                self.started, self.is_live, self._usage = event, True, event.usage
                self._started_at = event.at - event.usage["duration"]
                self._show_start(event)
            case events.Detached():
                self.ceiling = event.ceiling
            case events.CallStarted():
                self._calls[event.call] = event
                self.is_resumable |= event.resumable
            case events.CallEnded():
                self._calls.pop(event.call, None)
            case events.TurnStarted():
                label = self._transcript.labels.sessions.get(event.session)
                self._working[event.session] = f"{label}: {event.role}" if label else event.role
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

    def _show_start(self, started: events.RunStarted) -> None:
        if started.resumed:
            self.scrollback.gap()
        elif started.name == CHAT:
            self._echo(started.task)
        else:
            agents = " · ".join(f"{role} is {agent}" for role, agent in started.agents.items())
            self._echo(f"${started.name} {started.task}", agents)

    def _echo(self, text: str, detail: str = "") -> None:
        self.scrollback.gap()
        self.scrollback.write(_with_marker(">", text), _USER_STYLE)
        if detail:
            self.scrollback.write(f"  {detail}", "dim")
        self.scrollback.gap()


def _with_marker(marker: str, text: str) -> str:
    return f"{marker} " + text.strip().replace("\n", "\n  ")


def _flow_name(ref: str) -> str:
    return ref.rpartition(":")[2]
