"""A run's tree of calls and sessions, and a timeline of the sessions' turns."""

from dataclasses import dataclass, field
from typing import NamedTuple

from hmz.plugins import events
from hmz.sdk import History, RunSummary
from hmz.sdk.display import CallTree, Node

_MAX_ENDED_NODES = 300
_MAX_TURNS_IN_ROW = 200
TREE_KINDS: tuple[type[events.Event], ...] = (
    events.RunStarted,
    events.RunEnded,
    events.CallStarted,
    events.CallEnded,
    events.SessionOpened,
    events.SessionClosed,
    events.TurnStarted,
    events.TurnEnded,
    events.Spent,
)


@dataclass
class _Span:
    """Seconds of the run's own time, which does not pass between a stop and a resumption."""

    start: float
    end: float | None = None
    status: str = "running"


class Bar(NamedTuple):
    """A call or a turn on the timeline, in percent of its width."""

    left: float
    width: float
    status: str
    seconds: float


@dataclass(frozen=True)
class Row:
    depth: int
    node: Node
    bars: list[Bar]


@dataclass(frozen=True)
class Calls:
    rows: list[Row]
    duration: float


@dataclass
class _Timeline:
    now: float = 0.0
    spans: dict[tuple[str, int], list[_Span]] = field(default_factory=dict)
    _origin: float = 0.0

    def add(self, event: events.Event) -> None:
        if isinstance(event, events.RunStarted):
            self.interrupt("crashed")
            self._origin = event.at - max(event.usage["duration"], self.now)
        self.now = event.at - self._origin
        if isinstance(event, events.TurnStarted):
            self.spans.setdefault(("session", event.session), []).append(_Span(self.now))
        elif isinstance(event, events.TurnEnded):
            self._end(("session", event.session), event.status)
        elif isinstance(event, events.CallStarted):
            self.spans["call", event.call] = [_Span(self.now)]
        elif isinstance(event, events.CallEnded):
            self._end(("call", event.call), event.status)

    def interrupt(self, status: str) -> None:
        for key in self.spans:
            self._end(key, status)

    def _end(self, key: tuple[str, int], status: str) -> None:
        if (spans := self.spans.get(key)) and spans[-1].end is None:
            spans[-1].end, spans[-1].status = self.now, status


def read_calls(history: History, run: RunSummary) -> Calls:
    tree, timeline = CallTree(keep=_MAX_ENDED_NODES), _Timeline()
    for _, event in history.numbered(run.id, *TREE_KINDS):
        tree.add(event)
        timeline.add(event)
    if run.status == "crashed":
        tree.interrupt("crashed")
        timeline.interrupt("crashed")
    duration = max(timeline.now, run.usage["duration"], 0.001)

    def bar(span: _Span) -> Bar:
        seconds = (duration if span.end is None else span.end) - span.start
        # Wide enough to see, however short.
        width = max(100 * seconds / duration, 0.4)
        return Bar(min(100 * span.start / duration, 100 - width), width, span.status, seconds)

    def row(depth: int, node: Node) -> Row:
        spans = timeline.spans.get((node.kind, node.number), [])
        return Row(depth, node, [bar(span) for span in spans[-_MAX_TURNS_IN_ROW:]])

    return Calls([row(*one) for root in tree.roots for one in root.walk()], duration)
