"""The interfaces through which this package reaches the engine.

A role's class is instantiated around a handle, and its methods only pass their arguments on.
`load`, calling a flow and `Outworlder.new()` have no handle, so they find the call they are made
from in a context variable.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any, Protocol, Self

from hmz.flows.errors import FlowRuntimeError

if TYPE_CHECKING:
    from pydantic import BaseModel

    from hmz.flows._agents import Agent, Session
    from hmz.flows._budgets import Budget, Usage
    from hmz.flows._flow import Flow
    from hmz.flows._hooks import HookKind
    from hmz.flows._permissions import Permission


class SessionHandle(Protocol):
    @property
    def usage(self) -> Usage: ...


class AgentHandle(Protocol):
    role: str
    harness: str
    model: str
    effort: str
    provider: str
    permission: Permission
    skills: tuple[str, ...]

    @property
    def away(self) -> bool: ...
    def spawn(self, agent: Agent, label: str = "") -> Session: ...
    async def fork(self, agent: Agent, session: Session) -> Session: ...
    async def run(
        self,
        prompt: str,
        session: Session,
        env: object,
        output_schema: type[BaseModel] | None,
        budget: Budget | None,
        images: Sequence[object] = (),
    ) -> Any: ...
    def derive(self, permission: Permission | None, skills: Sequence[str] | None) -> Self: ...
    def register(
        self, kind: HookKind, hook: Callable[[Any], Awaitable[Any]] | None, inherit: bool = False
    ) -> None: ...
    async def steer(self, prompt: str, session: Session, queued: bool) -> None: ...
    async def forward(self, method: str, session: Session, /, *args: Any, **kwargs: Any) -> Any: ...


class EnvHandle(Protocol):
    role: str
    backend: str
    provider: str
    workdir: PurePosixPath

    @property
    def available(self) -> bool: ...
    async def exec(
        self, command: Sequence[str] | str, timeout: float, check: bool = False
    ) -> tuple[int, str, str]: ...
    async def read(self, path: str) -> bytes: ...
    async def write(self, path: str, data: bytes) -> None: ...
    async def subdir(self, path: str) -> Self: ...
    def moved_to(self, workdir: str) -> Self: ...
    async def forward(self, method: str, /, *args: Any, **kwargs: Any) -> Any: ...


class Runtime(Protocol):
    """The flow call that the running code belongs to."""

    def find(self, ref: str, *, fetch: bool) -> Flow[Any] | None:
        """Return the flow that `ref` names, or None if it needs fetching and `fetch` is False."""

    async def fetch(self, ref: str) -> Flow[Any]:
        """Return the flow that `ref` names, fetching it on another thread if necessary."""

    async def call(
        self,
        flow: Flow[Any],
        task: str,
        agents: Mapping[str, object],
        envs: Mapping[str, object],
        params: object,
        budget: Budget | None,
        label: str,
    ) -> Any: ...

    def new_outworlder(self) -> AgentHandle: ...


current: ContextVar[Runtime | None] = ContextVar("hmz_runtime", default=None)
early_loads: ContextVar[list[str] | None] = ContextVar("hmz_early_loads", default=None)
"""While hmz imports a flow: the refs that it has loaded, which are checked afterwards."""


def check_label(label: object) -> None:
    if not isinstance(label, str):
        raise TypeError(f"a label is text, not {type(label).__name__}: pass str(...) of it")


def runtime_for(what: str) -> Runtime:
    runtime = current.get()
    if runtime is None:
        raise FlowRuntimeError(
            f"{what} works only inside a running flow: start one with `hmz exec`, "
            "`hmz.sdk.Hmz().run` or `hmz.sdk.fakes.run_fake`"
        )
    return runtime
