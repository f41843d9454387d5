"""Everything that happens in a run. The terminal, `--json`, the record and observers read this.

Fields hold only what JSON can. Calls and sessions are numbered from 1 within a run, and the
numbers go on rising over its resumptions. A `usage` has `cost` (US dollars), `output_tokens` and
`duration` (seconds).
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, TypeAlias

from hmz.plugins._services import Level

Status: TypeAlias = Literal["done", "failed", "spent", "stopped", "refused"]
"""How something ended: it returned, raised, ran out of budget, was stopped, or never began."""

_TYPES: dict[str, type["Event"]] = {}


@dataclass(kw_only=True, eq=False, repr=False)
class Event:
    """`at` is a Unix time. An event is shared by all its readers: do not change one."""

    type: ClassVar[str]
    at: float = field(default_factory=time.time)
    run: str = ""

    def __init_subclass__(cls, *, type: str) -> None:
        cls.type = type
        _TYPES[type] = cls

    # Written once, since generating these for every type would slow each start.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Event) and self.to_json() == other.to_json()

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{self.__class__.__name__}({fields})"

    def to_json(self) -> dict[str, Any]:
        return {"type": self.type, **vars(self)}

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> "Event | None":
        """The event that `to_json` gave; None for a type that this version does not know."""
        known = _TYPES.get(data["type"])
        if known is None:
            return None
        fields = known.__dataclass_fields__
        return known(**{key: data[key] for key in data if key in fields and key != "type"})


@dataclass(kw_only=True, eq=False, repr=False)
class RunStarted(Event, type="run_started"):
    """All that is needed to start the run again. Each resumption opens with one."""

    flow: str
    """The ref as it was given."""
    name: str
    origin: str
    """What the ref came to: the same however a flow's place or path was spelled."""
    task: str
    folder: str
    agents: dict[str, str]
    envs: dict[str, str]
    params: dict[str, Any]
    budget: dict[str, Any]
    """The limits that are set, as in `usage`, and `graceful` for each."""
    usage: dict[str, Any]
    """What had been spent before this resumption."""
    resumed: bool


@dataclass(kw_only=True, eq=False, repr=False)
class RunEnded(Event, type="run_ended"):
    """The last event. `usage` covers all the run's resumptions."""

    status: Status
    result: Any
    error: str | None
    usage: dict[str, Any]


@dataclass(kw_only=True, eq=False, repr=False)
class Heartbeat(Event, type="heartbeat"):
    """The run is still going. It tells how long a run that was killed had been running."""

    usage: dict[str, Any]


@dataclass(kw_only=True, eq=False, repr=False)
class CallStarted(Event, type="call_started"):
    call: int
    parent: int | None
    ref: str
    depth: int
    """1 for the flow that the run started."""
    key: str
    """The same for the call that picks this one up."""
    resumable: bool


@dataclass(kw_only=True, eq=False, repr=False)
class CallEnded(Event, type="call_ended"):
    call: int
    status: Status
    error: str | None
    usage: dict[str, Any]


@dataclass(kw_only=True, eq=False, repr=False)
class SessionOpened(Event, type="session_opened"):
    """A session is about to take its first turn."""

    session: int
    call: int
    role: str
    agent: str
    """As `-a` takes it."""


@dataclass(kw_only=True, eq=False, repr=False)
class SessionClosed(Event, type="session_closed"):
    session: int


@dataclass(kw_only=True, eq=False, repr=False)
class TurnStarted(Event, type="turn_started"):
    session: int
    call: int
    role: str
    prompt: str


@dataclass(kw_only=True, eq=False, repr=False)
class TurnEnded(Event, type="turn_ended"):
    """`usage` also has the three other token counts. `priced` is off if some had no price."""

    session: int
    role: str
    status: Status
    error: str | None
    model: str
    usage: dict[str, Any]
    priced: bool


@dataclass(kw_only=True, eq=False, repr=False)
class Saying(Event, type="saying"):
    """A piece of the next `Said`. The only event that the record leaves out."""

    session: int
    role: str
    delta: str


@dataclass(kw_only=True, eq=False, repr=False)
class Said(Event, type="said"):
    session: int
    role: str
    text: str


@dataclass(kw_only=True, eq=False, repr=False)
class ToolCalled(Event, type="tool_called"):
    """Long strings in `input` are cut short."""

    session: int
    role: str
    id: str
    tool: str
    input: dict[str, Any]


@dataclass(kw_only=True, eq=False, repr=False)
class ToolFinished(Event, type="tool_finished"):
    """A long `output` is cut short."""

    session: int
    role: str
    id: str
    output: str
    failed: bool


@dataclass(kw_only=True, eq=False, repr=False)
class Prompted(Event, type="prompted"):
    """A further prompt within one turn."""

    session: int
    role: str
    text: str
    why: Literal["steer", "stop_hook", "repair"]


@dataclass(kw_only=True, eq=False, repr=False)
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


@dataclass(kw_only=True, eq=False, repr=False)
class Retrying(Event, type="retrying"):
    """A turn failed, and is tried again on `agent` after `wait` seconds."""

    session: int
    role: str
    error: str
    agent: str
    wait: float


@dataclass(kw_only=True, eq=False, repr=False)
class Answered(Event, type="answered"):
    """An `Outworlder` turn, or an agent's question, got its answer."""

    call: int
    role: str
    prompt: str
    answer: str


@dataclass(kw_only=True, eq=False, repr=False)
class Printed(Event, type="printed"):
    """A line that a flow printed, without its newline."""

    call: int | None
    text: str


@dataclass(kw_only=True, eq=False, repr=False)
class Notice(Event, type="notice"):
    """hmz's own word to the user."""

    text: str
    level: Level = "info"


@dataclass(kw_only=True, eq=False, repr=False)
class StateWritten(Event, type="state_written"):
    """A write to the `ctx.state` of the call with this `key`. `value` is JSON; None deletes."""

    key: str
    name: str
    value: str | None


@dataclass(kw_only=True, eq=False, repr=False)
class Pinned(Event, type="pinned"):
    """A write to `Services.pins`. None deletes."""

    name: str
    value: str | None
