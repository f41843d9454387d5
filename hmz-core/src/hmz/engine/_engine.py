"""What all the calls of one run share."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from hmz.engine._ledger import Ledger
from hmz.engine._outcomes import describe
from hmz.engine._silence import SilenceWatch
from hmz.flows import Flow, HarnessSandboxed, InputError, Permission, PermissionKind
from hmz.plugins import (
    MACHINE_MIXINS,
    Driver,
    DriverSpec,
    EnvExtension,
    EnvExtensionSpec,
    Machine,
    Person,
    Services,
    Skill,
    Spend,
    Workspace,
    implementation_of,
)
from hmz.plugins.events import Event

if TYPE_CHECKING:
    from hmz.engine._sessions import SessionState


@dataclass(frozen=True)
class AgentSpec:
    """What fills an agent role: a CLI, and how to run it."""

    driver: DriverSpec
    model: str = ""
    effort: str = ""
    account: str = ""
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    fallbacks: tuple[AgentSpec, ...] = ()

    def __str__(self) -> str:
        """As `-a` takes it."""
        return self._spelled

    @cached_property
    def _spelled(self) -> str:
        parts = zip(
            ("", "@", "/", ":"),
            (self.driver.name, self.account, self.model, self.effort),
            strict=True,
        )
        return "".join(mark + part for mark, part in parts if part)


@dataclass(frozen=True, kw_only=True)
class Policy:
    """The engine's settings. Times are in seconds."""

    retry_waits: Sequence[float] = ()
    silence: float = 30 * 60
    hook_timeout: float = 15 * 60
    interrupt_grace: float = 5
    unwinding: float = 15 * 60
    writable: tuple[str, ...] = ()


class Library(Protocol):
    """Finds flows and their skills. `asker` is the flow that a ref is relative to."""

    def find(self, ref: str, asker: Flow[Any] | None, *, fetch: bool) -> Flow[Any] | None: ...
    async def fetch(self, ref: str, asker: Flow[Any] | None) -> Flow[Any]: ...
    async def skill(self, name: str, asker: Flow[Any]) -> Skill: ...


class Engine:
    """One run's drivers, extensions and numbering, and its ways out to the world."""

    def __init__(
        self,
        *,
        services: Services,
        emit: Callable[[Event], None],
        abandoned: asyncio.Future[BaseException],
        library: Library,
        local: Workspace,
        ledger: Ledger,
        policy: Policy,
        price: Callable[[Spend], float | None],
        extensions: Collection[EnvExtensionSpec] = (),
        person: Person | None = None,
        saved: dict[str, dict[str, str]] | None = None,
        numbered: int = 0,
        recorded: bool = False,
        is_followed: bool = True,
    ) -> None:
        self.services = services
        self.emit = emit
        self.library = library
        self.local = local
        self.ledger = ledger
        self.policy = policy
        self.price = price
        self.person = person
        self.saved = saved or {}
        """The state of each resumable call from before, by the call's key."""
        self.recorded = recorded
        self.is_followed = is_followed
        """Whether anything reads the events of sessions and turns."""
        self.call_numbers = itertools.count(numbered + 1)
        self.session_numbers = itertools.count(numbered + 1)
        self.sessions: dict[int, SessionState] = {}
        self.loop = asyncio.get_running_loop()
        self.silence = SilenceWatch(self.loop)
        self.abandoned = abandoned
        """Set, with why it was stopped, when a flow will not unwind."""
        self._extension_specs = {mixin: spec for spec in extensions for mixin in spec.mixins}
        self._extensions: dict[str, EnvExtension] = {}
        self._drivers: dict[tuple[object, str, str], Driver] = {}
        self._warned: set[str] = set()

    def driver(self, performer: AgentSpec) -> Driver:
        spec = performer.driver
        key = (spec.implementation, spec.name, performer.account)
        if key not in self._drivers:
            self._drivers[key] = implementation_of(spec.name, spec.implementation)(self.services)
        return self._drivers[key]

    def served_by(self, workspace: Workspace) -> frozenset[type]:
        if workspace.mixins is not None:
            return workspace.mixins
        return MACHINE_MIXINS.union(self._extension_specs, workspace.extensions)

    def extension(self, workspace: Workspace, mixin: type) -> EnvExtension | None:
        if mixin in workspace.extensions:
            return workspace.extensions[mixin]
        spec = self._extension_specs.get(mixin)
        if spec is None:
            return None
        if spec.name not in self._extensions:
            make = implementation_of(spec.name, spec.implementation)
            self._extensions[spec.name] = make(self.services)
        return self._extensions[spec.name]

    def abandon(self, stopped_by: BaseException) -> None:
        """End the run without a flow that will not unwind."""
        if not self.abandoned.done():
            self.abandoned.set_result(stopped_by)

    async def hold_if_abandoned(self) -> None:
        """For ever: a flow that swallows everything would spin on the errors of closed machines."""
        if self.abandoned.done():
            await self.loop.create_future()

    def warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self.services.notify(text, "warning")

    def check_fence(self, role: str, permission: Permission, machine: Machine) -> None:
        """Say what of `permission` will not be enforced, or refuse if it was narrowed."""
        if permission.online is PermissionKind.NONE:
            self.warn_once(
                f"{role!r} has online=NONE, which turns off its CLI's web tools: "
                "its shell commands can still reach the network"
            )
        if machine.can_fence or permission.system is PermissionKind.ALL:
            return
        if not permission.covers(Permission(online=PermissionKind.NONE)):
            raise HarnessSandboxed(
                f"{role!r} is held to {permission}, but its machine has no fence to enforce that: "
                "use Linux 5.13 or later with Landlock on, or macOS"
            )
        self.warn_once("this machine has no fence: agents can write wherever you can")

    def check_measurable(self, ledger: Ledger, performer: AgentSpec, model: str) -> None:
        """Refuse an agent that has no price, if no limit that is left would ever stop it."""
        if performer.driver.reports == "nothing":
            if not ledger.binds({"duration"}):
                raise InputError(
                    f"{performer} reports neither cost nor tokens, so this budget could never "
                    "stop it: add a limit such as -p budget.duration=1h"
                )
        elif not ledger.binds({"duration", "output_tokens"}):
            raise InputError(
                f"the cost of {performer} cannot be known, so a budget of cost alone could never "
                f'stop it: price it under [prices."{model or "MODEL"}"] in '
                f"{self.services.settings.file}, or add -p budget.output_tokens=N "
                "or -p budget.duration=1h"
            )

    async def aclose(self, *, finished: bool) -> None:
        """Close what no call did. A plugin that fails to close does not keep the others open."""
        self.silence.close()
        stages: tuple[Callable[[], list[Awaitable[None]]], ...] = (
            lambda: [session.release() for session in self.sessions.values()],
            lambda: [driver.aclose() for driver in self._drivers.values()],
            lambda: [one.aclose(finished=finished) for one in self._extensions.values()],
        )
        for stage in stages:
            for outcome in await asyncio.gather(*stage(), return_exceptions=True):
                if outcome is not None:
                    self.services.notify(f"could not tidy up: {describe(outcome)}", "warning")
