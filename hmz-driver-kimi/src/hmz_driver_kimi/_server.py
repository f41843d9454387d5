"""One `kimi web` server, reached through the relay: its requests, and routing its events."""

import asyncio
import copy
import json
import logging
import uuid
from importlib import resources
from typing import Any, Protocol

from hmz.flows import PermissionKind
from hmz.flows.errors import (
    EnvConnectionError,
    FlowException,
    HarnessError,
    HarnessKilled,
    HarnessMissing,
)
from hmz.plugins import (
    Json,
    JsonRpc,
    Machine,
    Process,
    RpcError,
    Services,
    SessionSetup,
    SetupWarnings,
    failure_to_start,
    no_proxy_for_loopback,
    place_skills,
    suppress_and_log,
)
from hmz_driver_kimi._commands import SessionCommands
from hmz_driver_kimi._config import kimi_home
from hmz_driver_kimi._failures import MAX_ATTEMPTS, translate_http_error
from hmz_driver_kimi._installation import check_installation, installed_files
from hmz_driver_kimi._mcp_servers import RequiredServers, mcp_configs
from hmz_driver_kimi._messages import HttpReply, Quota

logger = logging.getLogger("hmz.driver.kimi")

_HANDLED_EVENTS = {
    *("agent.status.updated", "assistant.delta", "tool.call.started", "tool.result"),
    *("turn.started", "turn.ended", "prompt.completed", "prompt.aborted", "prompt.steered"),
    *("turn.step.completed", "turn.step.interrupted", "turn.step.retrying", "goal.updated"),
    *("event.approval.requested", "event.question.requested", "mcp.server.status"),
    *("hook.result", "turn.step.started"),
}
_START_SECONDS = 120
_STATUS_SECONDS = 5
_USAGE_PAGE_SECONDS = 10
# Kimi's memory grows with every session that it loads, even after the session is archived.
_MAX_SESSIONS = 200
_DEFAULT_VARIABLES = {"KIMI_LOOP_MAX_ATTEMPTS_PER_STEP": str(MAX_ATTEMPTS)}
_REQUIRED_VARIABLES = {
    "KIMI_CODE_INFINITE_RETRY": None,
    "KIMI_DISABLE_CRON": "1",
    # A refresh rewrites the user's config.toml.
    "KIMI_CODE_MODEL_CATALOG_REFRESH_ON_START": "0",
    "KIMI_CODE_MODEL_CATALOG_REFRESH_INTERVAL_MS": "0",
    # These index all of the user's sessions, for lists and searches that hmz never asks for.
    "KIMI_CODE_PERSISTENCE_MINIDB_READMODEL": "0",
    "KIMI_CODE_SEARCH_WORKER": "0",
}


class Subscriber(Protocol):
    """Receives one session's events and hooks."""

    def handle(self, type: str, payload: Json) -> None:
        """Handle an event. This must not block."""

    async def on_hook(self, hook: Json) -> str | None:
        """Answer a `PreToolUse` or `Stop` hook while Kimi waits. Returning text denies a tool."""

    def on_server_end(self) -> None: ...


class Server:
    """Creating one starts the process. Await `ready` before using it.

    Args:
        config: Settings to use in place of the user's config.toml, as JSON.
    """

    def __init__(
        self,
        setup: SessionSetup,
        machine: Machine,
        config: str | None,
        services: Services,
        warnings: SetupWarnings,
    ) -> None:
        self.failure: Exception | None = None
        self.subscribers: dict[str, Subscriber] = {}
        self.loaded: set[str] = set()
        """Every session that this server has ever loaded."""
        self.message_count = 0
        """How many events it has sent, apart from streamed text."""
        self.required_servers = RequiredServers(tuple(setup.mcp_servers), self.get)
        self.commands = SessionCommands(machine)
        self._config = config
        self._changing_config = asyncio.Lock()
        self._services = services
        self._warnings = warnings
        self._has_checked_mcp = False
        self._rpc: JsonRpc | None = None
        self._starting = services.spawn(self._start(setup, machine))

    async def ready(self) -> None:
        await asyncio.wait([self._starting])
        if self.failure is not None:
            # A copy, because the engine edits the message of the error that each turn raises.
            raise copy.copy(self.failure)

    async def should_retire(self) -> bool:
        """Return True if it has died, lacks tools, is too big, or has stale instructions."""
        if not self._starting.done():
            return False
        if self.required_servers.are_broken:
            return True
        if self.failure is None and len(self.loaded) < _MAX_SESSIONS:
            with suppress_and_log(logger, "checking the server", HarnessKilled, EnvConnectionError):
                return bool(await self._call("isStale", {}))
        return True

    async def enable_stop_hook(self) -> None:
        """Make Kimi wait for hmz after each round. That starts a process, so only goals use it."""
        await self._call("holdRounds", {})

    async def add_model(self, settings: Json) -> str:
        """Add a model to the server's own config.toml, and return its new alias."""
        assert self._config is not None, "it would be written to the user's file"
        alias = f"hmz-{uuid.uuid4().hex}"
        async with self._changing_config:
            await self.post("/config", {"models": {alias: settings}})
        return alias

    async def check_mcp_servers(self) -> None:
        """Warn of the MCP servers that failed before any session could receive their events."""
        if self._has_checked_mcp:
            return
        with suppress_and_log(logger, "listing MCP servers", FlowException, TimeoutError):
            async with asyncio.timeout(_STATUS_SECONDS):
                servers = (await self.get("/mcp/servers"))["servers"]
            self._has_checked_mcp = True
            for one in servers:
                if one["status"] == "error":
                    self._warnings.mcp_server_failed(one["name"], one.get("last_error"))

    async def read_limit_reset(self) -> float | None:
        """Return when the subscription's exhausted limits reset, if its usage page says."""
        with suppress_and_log(logger, "reading the usage page", FlowException, TimeoutError):
            async with asyncio.timeout(_USAGE_PAGE_SECONDS):
                page = await self.get("/oauth/usage")
            return Quota.parse(page.get("quota"), cli="kimi", what="usage limits").resets_at
        return None

    async def get(self, path: str) -> Any:
        return _unwrap(await self._call("http", {"path": path}))

    async def post(self, path: str, body: Json | None = None) -> Any:
        return _unwrap(await self._call("http", {"path": path, "body": body or {}}))

    async def subscribe(self, session: str, subscriber: Subscriber) -> None:
        self.loaded.add(session)
        if session not in (await self._send_on_socket("subscribe", session))["accepted"]:
            raise HarnessKilled(f"kimi refused a subscription to the events of {session}")
        self.subscribers[session] = subscriber

    async def unsubscribe(self, session: str) -> None:
        """Return once all the session's earlier events have been handled."""
        await self._send_on_socket("unsubscribe", session)

    async def aclose(self) -> None:
        self._starting.cancel()
        await asyncio.wait([self._starting])
        if self._rpc is not None:
            await self._rpc.aclose()

    async def _send_on_socket(self, type: str, session: str) -> Any:
        return await self._call("socket", {"type": type, "payload": {"session_ids": [session]}})

    async def _call(self, method: str, params: Json) -> Any:
        assert self._rpc is not None
        try:
            return await self._rpc.call(method, params)
        except RpcError as error:
            raise HarnessKilled(f"kimi's server cannot be reached: {error}") from error

    async def _start(self, setup: SessionSetup, machine: Machine) -> None:
        try:
            try:
                await self._launch(setup, machine)
            except HarnessError:
                await check_installation(setup, machine)
                raise
        except Exception as error:
            self.failure = error

    async def _launch(self, setup: SessionSetup, machine: Machine) -> None:
        home = kimi_home(setup, machine)
        skills = await place_skills(machine, setup.skills) if setup.skills else None
        process = await _start_relay(setup, machine, home)
        self._rpc = JsonRpc(
            process,
            self._services,
            name="kimi",
            on_notification=self._on_event,
            on_request=self._on_hook,
            on_end=self._on_end,
        )
        try:
            async with asyncio.timeout(_START_SECONDS):
                options: Json = {"home": home, "skills": skills, "instructions": setup.instructions}
                if setup.mcp_servers:
                    options["mcpServers"] = mcp_configs(setup.mcp_servers)
                if self._config is not None:
                    options["config"] = json.loads(self._config)
                await self._rpc.call("start", options | {"mark": self.commands.variable})
                plugins = (await self.get("/plugins"))["plugins"]
        except TimeoutError:
            raise HarnessMissing(f"`kimi web` was not ready after {_START_SECONDS}s") from None
        except RpcError as error:
            raise HarnessMissing(f"kimi will not start: {error}") from error
        except HarnessKilled as error:
            raise await failure_to_start(process, error) from None
        if not any(one["id"] == "hmz" and one["state"] == "ok" for one in plugins):
            raise HarnessMissing("kimi did not load hmz's plugin, which hooks and budgets need")

    def _on_event(self, method: str, event: Json) -> None:
        if method == "log":  # The relay's diagnostics, which are in the wire log by now.
            return
        type = event.get("type", "")
        self.message_count += not type.endswith(".delta")
        if type not in _HANDLED_EVENTS:
            logger.debug("skipped a %r event", type)
        match type, event.get("payload"):
            case "mcp.server.status", {"server": {"status": status, "name": name} as server}:
                self.required_servers.note(name, status, server.get("error"))
                if status == "failed":
                    self._warnings.mcp_server_failed(name, server.get("error"))
        if subscriber := self.subscribers.get(event.get("session_id", "")):
            subscriber.handle(type, event.get("payload") or {})

    async def _on_hook(self, _: str, hook: Json) -> str | None:
        subscriber = self.subscribers.get(hook["session_id"])
        return await subscriber.on_hook(hook) if subscriber else "The session is closed."

    def _on_end(self, failure: Exception) -> None:
        self.failure = self.failure or failure
        for subscriber in self.subscribers.values():
            subscriber.on_server_end()


async def _start_relay(setup: SessionSetup, machine: Machine, home: str) -> Process:
    folder = f"{machine.run_folder}/kimi-relay"
    files = resources.files(__package__).joinpath("relay").iterdir()
    await asyncio.gather(*(machine.write(f"{folder}/{f.name}", f.read_bytes()) for f in files))
    hides_system = setup.fence.permission.system is PermissionKind.NONE
    cache = {"NODE_COMPILE_CACHE": f"{home}/cache/hmz-node"}
    variables = {**_DEFAULT_VARIABLES, **cache, **setup.variables, **_REQUIRED_VARIABLES}
    return await setup.launch(
        machine,
        ["node", f"{folder}/relay.mjs"],
        variables=variables | no_proxy_for_loopback({**machine.variables, **setup.variables}),
        readable=await installed_files(setup, machine) if hides_system else (),
        writable=[home],
    )


def _unwrap(body: object) -> Any:
    reply = HttpReply.parse(body, cli="kimi", what="HTTP reply")
    if reply.code != 0:
        raise translate_http_error(reply)
    return reply.data
