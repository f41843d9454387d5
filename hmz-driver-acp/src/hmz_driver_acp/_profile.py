"""The differences between ACP CLIs."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from hmz.flows import PermissionKind
from hmz.plugins import Driver, DriverSpec, JsonRpc, Machine, Provider, Services, SessionSetup

MEMORY_MIB = 512
"""Each session has a process of its own. Qwen's and opencode's take about 420 MiB in a turn."""


@dataclass(frozen=True, kw_only=True)
class Launch:
    """How one session's process is started."""

    argv: Sequence[str]
    variables: Mapping[str, str | None] = field(default_factory=dict, repr=False)
    readable: Sequence[str] = ()
    writable: Sequence[str] = ()
    overridden_sandbox: str | None = None
    """The user's setting for a sandbox, if this launch turns it off."""


@dataclass(frozen=True, kw_only=True)
class OpenSession:
    """A session that is open in a running CLI."""

    rpc: JsonRpc
    id: str
    model: str
    setup: SessionSetup
    machine: Machine


@dataclass(frozen=True, kw_only=True, eq=False)
class Profile:
    """Describes one CLI. The defaults assume nothing beyond the protocol."""

    name: str
    command: Sequence[str] = ()
    """The command that makes the CLI speak ACP on stdio."""
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Added to its environment. An account's take precedence."""
    state: Sequence[str] = ()
    """Folders that it may write, whatever the role's permission. Each starts with / or ~/."""
    readable: Sequence[str] = ()
    """Paths that it may read, likewise."""
    offline_arguments: Sequence[str] = ()
    """Added to `command` under `online=NONE`, to turn off its web tools."""
    prepare: Callable[[SessionSetup, Machine], Awaitable[Launch]] | None = None
    """Returns each session's `Launch`, if the five fields above cannot describe it."""
    find_provider: Callable[[SessionSetup, Machine], Awaitable[Provider]] | None = None
    """As `Driver.find_provider`. `prepare` must then send a session to its `setup.endpoint`."""
    auth_method: str | None = None
    """The id to pass to `authenticate` before a session is opened. It must need no person."""
    reports: Literal["cost", "tokens", "nothing"] = "nothing"
    """What the CLI always reports, so that a budget can rely on it. All that it sends counts."""
    usage_scope: Literal["turn", "process"] | None = "turn"
    """What the `usage` of a prompt's result sums. None ignores it, and ACP's cost too."""
    failure_pattern: str | None = None
    """A regular expression for the start of a last message that is the CLI's own error report."""
    options: Mapping[str, str] = field(default_factory=dict)
    """Config options to set on every session, by id."""
    model_name_pattern: str = r"(.*)"
    """A regular expression whose group 1 is the model's name in a value of the model option."""
    supports_offline: bool = False
    """Whether `prepare` removes the web tools of a role with `online=NONE`."""
    reports_failures: bool = False
    """Whether every provider failure is an error reply. If so, no text after a tool is success."""
    reports_usage: bool = False
    """Whether an update's `_meta.usage` is what one model request used."""
    totals_method: str | None = None
    """The method that returns the session's token totals, including requests with no update."""
    failed_servers_pattern: str | None = None
    """A regular expression for stderr, whose group 1 lists the MCP servers that did not start."""
    blocked_prompt_prefix: str | None = None
    """How the CLI's own message begins when a hook in its settings has blocked the prompt."""
    has_bridge: bool = False
    """Whether `prepare` loads hmz's plugin into the CLI. If it does not load, opening fails."""
    sends_mcp_servers: bool = True
    """Whether a session's MCP servers go in ACP's `mcpServers`. If not, `prepare` passes them."""
    mcp_tool_format: str = "mcp__{server}__{tool}"
    """How the CLI names a tool of an MCP server."""
    require_servers: Callable[[OpenSession], Awaitable[None]] | None = None
    """Called before each prompt. It raises unless the session's MCP servers are connected."""
    require_images: Callable[[OpenSession], Awaitable[None]] | None = None
    """Called before a prompt with images. It raises if the CLI would drop them."""

    def __post_init__(self) -> None:
        if isinstance(self.command, str) or not (self.command or self.prepare):
            raise ValueError(f"the profile {self.name!r} needs a `command`, as a list of words")
        if self.find_provider and not self.prepare:
            raise ValueError(f"the profile {self.name!r} needs `prepare`, for `find_provider`")

    def spec(self, **fields: Any) -> DriverSpec:
        """Return the `DriverSpec` to register. `fields` are its own, such as `resumes=True`."""
        defaults: dict[str, Any] = {
            "program": self.command[0] if self.command else self.name,
            "reports": self.reports,
            "memory_mib": MEMORY_MIB,
        }
        return DriverSpec(name=self.name, implementation=self, **defaults | fields)

    def driver(self, services: Services) -> Driver:
        """Return a driver for one run."""
        from hmz_driver_acp._driver import AcpDriver

        return AcpDriver(services, self)

    # A spec's implementation is the profile itself, so the driver suite sees `find_provider`.
    __call__ = driver

    async def launch(self, setup: SessionSetup, machine: Machine) -> Launch:
        """Return how to start the process of this session."""
        if self.prepare:
            return await self.prepare(setup, machine)
        offline = setup.fence.permission.online is PermissionKind.NONE
        return Launch(
            argv=(*self.command, *(self.offline_arguments if offline else ())),
            variables={**self.variables, **setup.variables},
            readable=self.readable,
            writable=self.state,
        )
