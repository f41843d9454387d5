"""Environment kinds, which open a folder on a machine, and extensions, which work on top of any."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta

from hmz.flows import (
    BashEnvMixin,
    CPUEnvMixin,
    FilesEnvMixin,
    GPUEnvMixin,
    MemoryEnvMixin,
    ShellEnvMixin,
)
from hmz.flows._roles import Resources
from hmz.plugins._machines import Machine
from hmz.plugins._services import Services

MACHINE_MIXINS: frozenset[type] = frozenset(
    {ShellEnvMixin, BashEnvMixin, FilesEnvMixin, CPUEnvMixin, MemoryEnvMixin, GPUEnvMixin}
)
"""What every machine serves with no extension."""


@dataclass(frozen=True, kw_only=True)
class Workspace:
    """A folder on a machine: what fills an environment role."""

    machine: Machine
    workdir: str
    backend: str
    provider: str = ""
    is_local: bool
    """Whether it is on this machine, and so may fill a `LocalEnv` role."""
    mixins: frozenset[type] | None = None
    """All that it serves. None means `MACHINE_MIXINS` and whatever the extensions add."""
    extensions: Mapping[type, "EnvExtension"] = field(default_factory=dict)
    """Extensions of its own, by mixin, used in place of the installed ones."""


@dataclass(frozen=True, kw_only=True)
class EnvRequest:
    """`-e ROLE=KIND[@WHERE][/WORKDIR]`, with what the role needs."""

    role: str
    where: str = ""
    workdir: str = ""
    """Absolute, or starting with `.` or `~`; empty if none was given."""
    needs: Resources = field(default_factory=Resources)
    time_limit: timedelta | None = None
    """What is left of the run's duration."""
    local: Workspace | None = None
    """The folder that the run was started in. None only while that itself is being opened."""


class EnvKind(ABC):
    """One kind of environment, for one run."""

    def __init__(self, services: Services) -> None:
        self.services = services

    @abstractmethod
    async def open(self, request: EnvRequest) -> Workspace:
        """Reach the machine and check the workdir, before any agent starts.

        Raises `InputError`, `ResourceUnmet` or an `EnvError`. `aclose` follows even then, and
        after a cancellation. A run's roles are opened at the same time.
        """

    @abstractmethod
    async def aclose(self, *, finished: bool) -> None:
        """End every process and release every machine. Unless `finished`, the run may resume."""


@dataclass(frozen=True, kw_only=True)
class EnvUse:
    """Where an extension's method was called, and by whom."""

    workspace: Workspace
    call: str
    """A key for the calling flow call. The call that picks it up on resume has the same one."""
    can_resume: bool
    """Whether what this call makes should be kept until the run has finished."""
    at_call_end: Callable[[Callable[[], Awaitable[None]]], None]
    """Register cleanup, to be awaited once the call's sessions are closed, however it ends."""


class EnvExtension:
    """Serves environment mixins on any machine, for one run.

    For each method that a mixin forwards it has an async one of that name, which takes an
    `EnvUse` and then the same arguments. One that derives an environment answers with a folder.
    """

    def __init__(self, services: Services) -> None:
        self.services = services

    async def aclose(self, *, finished: bool) -> None:
        """Tidy up while the machines are still there. Unless `finished`, the run may resume."""
