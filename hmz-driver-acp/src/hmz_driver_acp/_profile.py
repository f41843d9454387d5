"""The differences between ACP CLIs."""

import hashlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field

from hmz.plugins import JsonRpc, Machine, SessionSetup


@dataclass(frozen=True, kw_only=True)
class Launch:
    """How one session's process is started."""

    argv: Sequence[str]
    variables: Mapping[str, str | None] = field(repr=False)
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


@dataclass(frozen=True, kw_only=True)
class Profile:
    """Describes one CLI. The defaults assume nothing beyond the protocol."""

    name: str
    prepare: Callable[[SessionSetup, Machine], Awaitable[Launch]]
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


async def place_file(machine: Machine, name: str, data: bytes) -> str:
    """Write `data` into the run's folder, at a path unique to its content, and return the path."""
    path = f"{machine.run_folder}/acp-{hashlib.sha256(data).hexdigest()[:12]}/{name}"
    await machine.write(path, data)
    return path
