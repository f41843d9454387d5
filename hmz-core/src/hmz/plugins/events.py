"""The events of a run. The terminal, `--json`, the record and observers all read the same ones.

Fields hold only JSON values. Calls and sessions are numbered from 1 within a run, and the
numbers continue when it is resumed. A `call` or `session` field holds such a number, and `role` is
the name of an agent role. A `usage` has `cost` (US dollars), `output_tokens` and `duration`
(seconds).
"""

import time
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, TypeAlias

from hmz.plugins._services import Level

Status: TypeAlias = Literal["done", "failed", "spent", "stopped", "refused"]
"""How something ended: it returned, raised, ran out of budget, was stopped, or never began."""

_TYPES: dict[str, type["Event"]] = {}


@dataclass(kw_only=True)
class Event:
    """The base of all events. `at` is a Unix time. Readers share an event: do not change one."""

    type: ClassVar[str]
    """The event's name in JSON, such as `run_started`."""
    at: float = field(default_factory=time.time)
    run: str = ""
    """The run's id."""

    def __init_subclass__(cls, *, type: str) -> None:
        cls.type = type
        if type in _TYPES and _TYPES[type].__module__ == __name__:
            warnings.warn(
                f"{cls.__qualname__} cannot replace hmz's own {type!r} event, so records are never "
                "read as it: give it another type",
                RuntimeWarning,
                stacklevel=2,
            )
        else:
            _TYPES[type] = cls

    def to_json(self) -> dict[str, Any]:
        """Return the event's type and fields as a dict."""
        return {"type": self.type, **vars(self)}

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> "Event | None":
        """Rebuild an event from `to_json`. Return None if its type is unknown."""
        known = _TYPES.get(data["type"])
        if known is None:
            return None
        fields = known.__dataclass_fields__
        if data.keys() != fields.keys() or known.__module__ != __name__:
            return known(**{key: data[key] for key in data if key in fields and key != "type"})
        # `__init__` would only copy these fields, and double the time to read a long record.
        event = object.__new__(known)
        event.__dict__ = dict(data)
        del event.__dict__["type"]
        return event


@dataclass(kw_only=True)
class RunStarted(Event, type="run_started"):
    """The run has started or resumed. It holds everything needed to resume it."""

    flow: str
    """The ref as it was given."""
    name: str
    """The flow's name in messages."""
    origin: str
    """The resolved ref, which is the same however the flow's place or path was written."""
    task: str
    folder: str
    """Where the run was started."""
    agents: dict[str, str]
    """By role, in the form that `-a` takes."""
    envs: dict[str, str]
    """By role, in the form that `-e` takes."""
    params: dict[str, Any]
    budget: dict[str, Any]
    """The limits that are set, as in `usage`, and `graceful` for each."""
    usage: dict[str, Any]
    """What had been spent before this resumption."""
    resumed: bool
    options: dict[str, Any] = field(default_factory=dict)
    """Those of `max_cost`, `max_turns`, `deny`, `writable` and `fence` that a resumption keeps."""
    priced: bool = True
    """Whether all of `usage` had a price. If not, its `cost` is too low."""
    quiet: bool = False
    """Whether `hmz exec` prints only the result."""
    version: str = ""
    """The version of hmz."""
    commit: str = ""
    """The commit that was checked out in `folder`, if that is in a git repository."""

    @property
    def limits(self) -> dict[str, Any]:
        """`budget`, with `max_cost` as its cost if that is lower."""
        costs = (self.budget.get("cost"), self.options.get("max_cost"))
        limits = [cost for cost in costs if cost is not None]
        return self.budget | {"cost": min(limits)} if limits else self.budget


@dataclass(kw_only=True)
class RunEnded(Event, type="run_ended"):
    """The last event. `usage` covers all the run's resumptions."""

    status: Status
    result: Any
    """What the flow returned, with `repr` for whatever is not JSON."""
    error: str | None
    usage: dict[str, Any]
    artifacts: dict[str, Any] = field(default_factory=dict)
    """The last value of each `ArtifactSet`, over all the run's resumptions."""
    priced: bool = True
    """Whether all of `usage` had a price. If not, its `cost` is too low."""
    traceback: str | None = None
    """Set if the status is `failed`."""
    exit_status: int | None = None
    """What `hmz exec` exits with. An earlier version's record has None."""
    refusing_limits: dict[str, float] = field(default_factory=dict)
    """Those of `max_cost`, `cost` and `output_tokens` that had too little left for a model request,
    each with the least that would admit it. They are spent, though `usage` is below them."""


@dataclass(kw_only=True)
class Detached(Event, type="detached"):
    """From now until it ends, the run has no terminal, and its questions wait for an answer."""

    ceiling: float | None = None
    """The cost at which its turns are cut off, if it was given one in place of `max_cost`."""


@dataclass(kw_only=True)
class Heartbeat(Event, type="heartbeat"):
    """The run is still running. The last one shows how long a killed run lasted."""

    usage: dict[str, Any]


@dataclass(kw_only=True)
class CallStarted(Event, type="call_started"):
    """A flow call has passed its checks."""

    call: int
    parent: int | None
    """The number of the call that made it, or None for the flow that the run started."""
    ref: str
    depth: int
    """1 for the flow that the run started."""
    key: str
    """Identifies the call across resumptions."""
    source: str = ""
    """A digest of the flow's Python files, if they are known."""
    resumable: bool
    label: str = ""


@dataclass(kw_only=True)
class CallEnded(Event, type="call_ended"):
    """A flow call has ended. `usage` includes the flows that it called."""

    call: int
    status: Status
    error: str | None
    usage: dict[str, Any]
    returned_false: bool = False
    traceback: str | None = None
    """Set if the status is `failed`, except for the run's own flow: `RunEnded` has that one."""


@dataclass(kw_only=True)
class SessionOpened(Event, type="session_opened"):
    """A session is about to take its first turn."""

    session: int
    call: int
    role: str
    agent: str
    """In the form that `-a` takes."""
    label: str = ""


@dataclass(kw_only=True)
class SessionClosed(Event, type="session_closed"):
    """A session has ended."""

    session: int


@dataclass(kw_only=True)
class TurnStarted(Event, type="turn_started"):
    """A flow has asked an agent for a turn."""

    session: int
    call: int
    role: str
    prompt: str


@dataclass(kw_only=True)
class TurnEnded(Event, type="turn_ended"):
    """A turn has ended. `usage` has all four token counts, and `priced` says if all had a price."""

    session: int
    role: str
    status: Status
    error: str | None
    model: str
    usage: dict[str, Any]
    priced: bool
    cut_short: str = ""
    """Why the agent's last answer is unfinished, if it is."""


@dataclass(kw_only=True)
class Saying(Event, type="saying"):
    """A piece of the next `Said`. The only event that the record leaves out."""

    session: int
    role: str
    delta: str


@dataclass(kw_only=True)
class Said(Event, type="said"):
    """The agent has finished a message."""

    session: int
    role: str
    text: str


@dataclass(kw_only=True)
class ToolCalled(Event, type="tool_called"):
    """The agent has called a tool. Long strings in `input` are truncated."""

    session: int
    role: str
    id: str
    """Links it to its `ToolFinished`."""
    tool: str
    input: dict[str, Any]


@dataclass(kw_only=True)
class ToolFinished(Event, type="tool_finished"):
    """A tool has returned. A long `output` is truncated."""

    session: int
    role: str
    id: str
    output: str
    failed: bool
    refused: bool = False
    """Whether it failed because a hook or a deny rule did not let it run."""


@dataclass(kw_only=True)
class HostRefused(Event, type="host_refused"):
    """A role was refused a connection to `HOST:PORT`. Each role and host is reported once."""

    role: str
    host: str


@dataclass(kw_only=True)
class Prompted(Event, type="prompted"):
    """Another prompt was sent within a turn: to steer, for a stop hook, or to fix an answer."""

    session: int
    role: str
    text: str
    why: Literal["steer", "stop_hook", "repair"]


@dataclass(kw_only=True)
class Spent(Event, type="spent"):
    """One report of usage. `cost` is None if it has no price; `total` is the run's usage so far."""

    session: int
    call: int
    role: str
    model: str
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    cost: float | None
    total: dict[str, Any]


@dataclass(kw_only=True)
class Retrying(Event, type="retrying"):
    """A turn failed, and is tried again on `agent` after `wait` seconds."""

    session: int
    role: str
    error: str
    agent: str
    wait: float


@dataclass(kw_only=True)
class Asked(Event, type="asked"):
    """A question has started to wait for the user. The numbers continue when a run is resumed."""

    question: int
    role: str
    prompt: str
    """Empty if the flow only waits for the user's next message."""
    options: list[str] = field(default_factory=list)
    schema: dict[str, Any] | None = None
    """The JSON Schema that the answer must fit."""


@dataclass(kw_only=True)
class QuestionClosed(Event, type="question_closed"):
    """A question was `answered`, or else skipped or withdrawn."""

    question: int
    answered: bool


@dataclass(kw_only=True)
class Answered(Event, type="answered"):
    """An `Outworlder` turn, or an agent's question, got its answer."""

    call: int
    role: str
    prompt: str
    answer: str


@dataclass(kw_only=True)
class Unanswered(Event, type="unanswered"):
    """An `Outworlder` turn, or an agent's question, was skipped because nobody answered."""

    call: int
    role: str
    prompt: str


@dataclass(kw_only=True)
class CommandStarted(Event, type="command_started"):
    """A flow has called `exec`. `id` starts again from 1 when the run is resumed."""

    call: int
    id: int
    command: str
    workdir: str


@dataclass(kw_only=True)
class CommandEnded(Event, type="command_ended"):
    """An `exec` returned a `status` and output, or raised `error`. Long output keeps its end."""

    call: int
    id: int
    status: int | None = None
    error: str | None = None
    duration: float = 0.0
    stdout: str = ""
    stderr: str = ""


@dataclass(kw_only=True)
class Logged(Event, type="logged"):
    """A message that a flow, or a library that it uses, gave to `logging`."""

    call: int | None
    """None if it was logged outside any call."""
    logger: str
    level: str
    text: str


@dataclass(kw_only=True)
class Printed(Event, type="printed"):
    """A line that a flow printed, without its newline."""

    call: int | None
    """None if it was printed outside any call."""
    text: str


@dataclass(kw_only=True)
class Notice(Event, type="notice"):
    """A message from hmz or a plugin to the user."""

    text: str
    level: Level = "info"


@dataclass(kw_only=True)
class StateWritten(Event, type="state_written"):
    """A write to the `ctx.state` of the call with this `key`. `value` is JSON; None deletes."""

    key: str
    name: str
    value: str | None


@dataclass(kw_only=True)
class ArtifactSet(Event, type="artifact_set"):
    """A flow has called `ctx.artifact`, or hmz has listed the kept work under the name `work`."""

    name: str
    value: Any


@dataclass(kw_only=True)
class Pinned(Event, type="pinned"):
    """A write to `Services.pins`. None deletes."""

    name: str
    value: str | None


_WITH_PRICED = (TurnEnded, RunStarted, RunEnded)


def is_unpriced(event: Event) -> bool:
    """Return True if `event` reports usage that had no price, so that a cost is not known."""
    if isinstance(event, Spent):
        return event.cost is None
    return isinstance(event, _WITH_PRICED) and not event.priced
