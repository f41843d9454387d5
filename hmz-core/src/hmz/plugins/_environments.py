"""Environment kinds, which open a folder on a machine, and extensions, which add to any kind."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta

from hmz.flows import (
    BashEnvMixin,
    CPUEnvMixin,
    FilesEnvMixin,
    GPUEnvMixin,
    ImageEnvMixin,
    MemoryEnvMixin,
    ShellEnvMixin,
)
from hmz.flows._roles import Resources
from hmz.plugins._logins import RunCli
from hmz.plugins._machines import Machine
from hmz.plugins._services import Services

MACHINE_MIXINS: frozenset[type] = frozenset(
    {ShellEnvMixin, BashEnvMixin, FilesEnvMixin}
    | {CPUEnvMixin, MemoryEnvMixin, GPUEnvMixin, ImageEnvMixin}
)
"""The mixins that every machine supports without an extension."""


@dataclass(frozen=True, kw_only=True)
class Workspace:
    """A folder on a machine: what fills an environment role."""

    machine: Machine
    workdir: str
    backend: str
    """The kind's name: the `KIND` of `-e`."""
    provider: str = ""
    """The host or partition: the `WHERE` of `-e`."""
    is_local: bool
    """Whether it is on this machine, and so may fill a `LocalEnv` role."""
    is_isolated: bool = False
    """Whether its processes run apart from this machine's, though its folder is here."""
    mixins: frozenset[type] | None = None
    """The mixins that it supports. None means `MACHINE_MIXINS` plus those of the extensions."""
    extensions: Mapping[type, "EnvExtension"] = field(default_factory=dict)
    """Its own extensions, by mixin. They take precedence over the installed ones."""
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Environment variables for the agents and commands that run here or in a derived folder.

    They override the machine's and the account's.
    """


@dataclass(frozen=True, kw_only=True)
class EnvRequest:
    """A parsed `-e ROLE=KIND[@WHERE][/WORKDIR]`, with the resources that the role needs."""

    role: str
    where: str = ""
    workdir: str = ""
    """Absolute, or starting with `.` or `~`; empty if none was given."""
    needs: Resources = field(default_factory=Resources)
    """The least that the role's machine must have."""
    time_limit: timedelta | None = None
    """What is left of the run's duration."""
    local: Workspace | None = None
    """The folder that the run was started in. None only while that itself is being opened."""
    image: str = ""
    """The role's `_image`, if it has one."""
    clis: tuple[RunCli, ...] = ()
    """The CLIs that may work there."""


class EnvKind(ABC):
    """Opens environments of one kind. Each run has its own instance."""

    def __init__(self, services: Services) -> None:
        self.services = services

    @abstractmethod
    async def open(self, request: EnvRequest) -> Workspace:
        """Connect to the machine and check the workdir, before any agent starts.

        A run's roles are opened concurrently. `aclose` is called even after an error or a
        cancellation.

        Raises:
            InputError: The request makes no sense for this kind.
            ResourceUnmet: The machine has less than `request.needs`.
            EnvError: The machine or the workdir cannot be used.
        """

    @abstractmethod
    async def aclose(self, *, finished: bool) -> None:
        """End every process and release every machine. Unless `finished`, the run may resume."""


@dataclass(frozen=True, kw_only=True)
class EnvUse:
    """Where an extension's method was called, and by whom."""

    workspace: Workspace
    call: str
    """Identifies the flow call. It stays the same when the run is resumed."""
    can_resume: bool
    """Whether what this call makes should be kept until the run has finished."""
    at_call_end: Callable[[Callable[[], Awaitable[None]]], None]
    """Register cleanup, to be awaited once the call's sessions are closed, however it ends."""


class EnvExtension:
    """Implements environment mixins on any machine. Each run has its own instance.

    For each method that a mixin forwards, define an async method of the same name that takes an
    `EnvUse` and then the same arguments. One that derives an environment returns its folder, or a
    whole `Workspace` if its variables differ too.
    """

    def __init__(self, services: Services) -> None:
        self.services = services

    async def aclose(self, *, finished: bool) -> None:
        """Clean up while the machines are still open. Unless `finished`, the run may resume."""

    async def settle(self, local: Workspace) -> None:
        """Save and clean up what an unfinished run left, since its record is about to be removed.

        The run may have been killed before `aclose`, or may never have used this extension. This
        is a new instance, whose `services` have that run's id and pins: `notify` the user of what
        is kept. `local` is a folder on this machine. If this raises, the record is kept.
        """
