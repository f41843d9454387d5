"""The calls and sessions of a run, with what each has spent."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from hmz.plugins import events

_FREQUENT_AND_IGNORED = (events.Said, events.StateWritten, events.ToolCalled, events.ToolFinished)


@dataclass(eq=False, kw_only=True)
class Node:
    """A call or a session in a `CallTree`.

    `label` is a call's ref or a session's role. `cost` and `output_tokens` include the children's.
    """

    kind: Literal["call", "session"]
    number: int
    label: str
    given_label: str = ""
    """The `label=` that the flow gave it."""
    agent: str = ""
    status: events.Status | Literal["running", "idle", "crashed"] = "running"
    """A session is `idle` between turns. Once closed, it has the status of its last turn."""
    returned_false: bool = False
    cost: float = 0.0
    priced: bool = True
    """Whether all its usage had a price. If not, `cost` is too low."""
    output_tokens: int = 0
    cost_by_role: dict[str, float] = field(default_factory=dict)
    """For a call: what its own sessions cost, without the flows that it called."""
    unpriced_roles: list[str] = field(default_factory=list)
    children: list["Node"] = field(default_factory=list)
    forgotten: int = 0
    """How many ended children were dropped to save memory. Their cost is still included."""
    parent: "Node | None" = field(default=None, repr=False)

    def walk(self, depth: int = 0) -> Iterator[tuple[int, "Node"]]:
        """Yield this node and its descendants, depth first, each with its depth."""
        yield depth, self
        for child in self.children:
            yield from child.walk(depth + 1)


class CallTree:
    """Builds the tree of a run's calls and sessions from its events.

    Args:
        keep: How many ended nodes to keep. Beyond that, the oldest are dropped.

    Attributes:
        roots: The top-level call of the run, and one more for each time it was resumed.
    """

    def __init__(self, keep: int = 1000) -> None:
        self.roots: list[Node] = []
        self._keep = keep
        self._calls: dict[int, Node] = {}
        self._sessions: dict[int, Node] = {}
        self._last_turn_status: dict[int, events.Status] = {}
        self._ended: deque[Node] = deque()

    def add(self, event: events.Event) -> None:
        """Update the tree with the run's next event."""
        # A long record is mostly these and the first cases, and each case tried takes time.
        if isinstance(event, _FREQUENT_AND_IGNORED):
            return
        match event:
            case events.SessionOpened():
                node = Node(
                    kind="session",
                    number=event.session,
                    label=event.role,
                    given_label=event.label,
                    agent=event.agent,
                    status="idle",
                )
                self._sessions[event.session] = node
                self._attach(node, event.call)
            case events.TurnStarted() if event.session in self._sessions:
                self._sessions[event.session].status = "running"
            case events.TurnEnded() if event.session in self._sessions:
                self._sessions[event.session].status = "idle"
                self._last_turn_status[event.session] = event.status
                if not event.priced:
                    _mark_unpriced(self._sessions[event.session])
            case events.Spent():
                self._add_spend(event)
            case events.SessionClosed() if event.session in self._sessions:
                self._end(
                    self._sessions.pop(event.session),
                    self._last_turn_status.pop(event.session, "done"),
                )
            case events.RunStarted():
                self.interrupt("crashed")
            case events.RunEnded():
                self.interrupt(event.status)
            case events.CallStarted():
                node = self._calls[event.call] = Node(
                    kind="call", number=event.call, label=event.ref, given_label=event.label
                )
                self._attach(node, event.parent)
            case events.CallEnded() if event.call in self._calls:
                self._calls[event.call].returned_false = event.returned_false
                self._end(self._calls.pop(event.call), event.status)

    def interrupt(self, status: events.Status | Literal["crashed"]) -> None:
        """End every open call and session with `status`. Use it when no more events will come."""
        for open_nodes in (self._sessions, self._calls):
            while open_nodes:
                self._end(open_nodes.popitem()[1], status)
        self._last_turn_status.clear()

    def _attach(self, node: Node, call: int | None) -> None:
        node.parent = self._calls.get(call or 0)
        (node.parent.children if node.parent else self.roots).append(node)

    def _add_spend(self, event: events.Spent) -> None:
        cost, call = event.cost or 0.0, self._calls.get(event.call)
        if call is not None:
            call.cost_by_role[event.role] = round(call.cost_by_role.get(event.role, 0) + cost, 12)
        if event.cost is None and event.session in self._sessions:
            _mark_unpriced(self._sessions[event.session])
        node = self._sessions.get(event.session, call)
        while node is not None:
            node.cost = round(node.cost + cost, 12)
            node.output_tokens += event.output_tokens
            node = node.parent

    def _end(self, node: Node, status: events.Status | Literal["crashed"]) -> None:
        node.status = status
        self._ended.append(node)
        if len(self._ended) > self._keep and (parent := (oldest := self._ended.popleft()).parent):
            parent.children.remove(oldest)
            parent.forgotten += 1


def _mark_unpriced(session: Node) -> None:
    call = session.parent
    if call is not None and session.label not in call.unpriced_roles:
        call.unpriced_roles.append(session.label)
        call.cost_by_role.setdefault(session.label, 0.0)
    node: Node | None = session
    while node is not None:
        node.priced, node = False, node.parent
