"""One `codex app-server` process, which routes each thread's messages to that thread's owner."""

import asyncio
import copy
import logging
from typing import Any, Protocol

from hmz.flows.errors import FlowException, HarnessKilled
from hmz.plugins import (
    TURN_STOPPED,
    Json,
    JsonRpc,
    Process,
    RpcError,
    ServerPool,
    Services,
    SetupWarnings,
    UnreadableMessage,
    failure_to_start,
    place_skills,
    suppress_and_log,
)
from hmz_driver_codex._hook_relay import AFTER_RESPONSE, HookRelay
from hmz_driver_codex._launch import Launcher
from hmz_driver_codex._messages import RateLimits, ResponseHookInput

logger = logging.getLogger("hmz.driver.codex")

_HANDLED_NOTIFICATIONS = {
    *("turn/started", "turn/completed", "error", "model/rerouted", "account/rateLimits/updated"),
    *("item/started", "item/completed", "item/agentMessage/delta", "rawResponse/completed"),
    *("thread/closed", "thread/goal/updated", "thread/goal/cleared", "thread/tokenUsage/updated"),
    *("hook/completed", "mcpServer/startupStatus/updated"),
}

_INITIALIZE_PARAMS = {
    "clientInfo": {"name": "hmz", "version": "0.1.0"},
    "capabilities": {
        "experimentalApi": True,
        "optOutNotificationMethods": ["rawResponseItem/completed", "turn/diff/updated"],
    },
}
_EXIT_SECONDS = 1.0
_USAGE_PAGE_SECONDS = 10


class ThreadOwner(Protocol):
    """A session that has threads loaded in a server."""

    def owns_turn(self, turn: str) -> bool:
        """Return True if `turn` is this session's, and so are the subagents that it started."""

    def handle(self, method: str, params: Json) -> None: ...

    def wake(self) -> None:
        """Wake the waiting tasks, because the process has ended."""

    async def answer(self, method: str, params: Json) -> Json: ...

    async def check_tool(self, call: Json) -> str | None: ...

    async def on_response_hook(self, response: ResponseHookInput) -> None:
        """Handle the end of a model response. The thread's next request waits for this."""


class Server:
    """Creating one starts the process. Await `ready` before using it."""

    def __init__(self, launcher: Launcher, services: Services, warnings: SetupWarnings) -> None:
        self.launcher = launcher
        self.services = services
        self.warnings = warnings
        self.owners: dict[str, ThreadOwner] = {}
        self.failure: Exception | None = None
        self.rate_limits = RateLimits()
        self.message_count = 0
        """How many notifications it has sent, apart from streamed text."""
        self._process: Process | None = None
        self._rpc: JsonRpc
        self._relay: asyncio.Task[HookRelay] | None = None
        self._starting = services.spawn(self._start())

    @staticmethod
    async def take(
        pool: ServerPool["Server"], launcher: Launcher, services: Services, warnings: SetupWarnings
    ) -> "Server":
        return await pool.take(launcher, lambda: Server(launcher, services, warnings))

    async def ready(self) -> None:
        await asyncio.wait([self._starting])
        if self.failure is not None:
            # A copy, because the engine edits the message of the error that each turn raises.
            raise copy.copy(self.failure) from self.failure

    async def should_retire(self) -> bool:
        """Return True if it has died, or its workdir was deleted: its fence excludes a new one."""
        if not self._starting.done():
            return False
        if self.failure is None:
            with suppress_and_log(logger, "checking the server", FlowException):
                await self.call("config/read", cwd=".")
                return False
        return True

    async def call(self, method: str, **params: object) -> Any:
        return await self._rpc.call(method, params)

    async def try_call(self, method: str, **params: object) -> Json:
        """Send a clean-up request. Return {} if it fails, which means there was nothing to do."""
        with suppress_and_log(logger, method, FlowException):
            return await self.call(method, **params) or {}
        return {}

    async def read_limit_reset(self) -> float | None:
        """Return when the account's exhausted limits reset, if its usage page says."""
        with suppress_and_log(logger, "reading the usage page", FlowException, TimeoutError):
            async with asyncio.timeout(_USAGE_PAGE_SECONDS):
                limits = (await self.call("account/rateLimits/read")).get("rateLimits")
            return RateLimits.parse(limits, cli="codex", what="rate limits").resets_at
        return None

    def interrupt(self, thread: str, turn: str) -> None:
        self.services.spawn(self.try_call("turn/interrupt", threadId=thread, turnId=turn))

    async def hook_relay(self) -> HookRelay:
        """Return the relay that passes each thread's hooks to its owner, starting it if needed."""
        if self._relay is None:
            starting = HookRelay.start(self.launcher, self.services, self._on_hook, self.abort)
            self._relay = self.services.spawn(starting)
        try:
            return await asyncio.shield(self._relay)
        except FlowException as error:
            self.abort(error)
            raise

    def abort(self, failure: Exception) -> None:
        """Fail every turn, and end the process."""
        if self.failure is None:
            self._fail(failure)
            self.services.spawn(self.aclose())

    async def aclose(self) -> None:
        self._fail(HarnessKilled("codex was closed"))
        self._starting.cancel()
        await asyncio.wait([self._starting])
        if self._process is not None:
            await self._rpc.aclose(_EXIT_SECONDS)
        if self._relay is not None:
            with suppress_and_log(logger, "closing the hook relay", FlowException):
                await (await self._relay).lines.aclose(grace=0)

    async def _start(self) -> None:
        try:
            self._process = process = await self.launcher.start_server()
            self._rpc = JsonRpc(
                process,
                self.services,
                name="codex",
                on_notification=self._on_notification,
                on_request=self._on_request,
                on_end=self._on_end,
            )
            await self._initialize(process)
            if self.launcher.skills:
                folder = await place_skills(self.launcher.machine, self.launcher.skills)
                await self.call("skills/extraRoots/set", extraRoots=[folder])
        except Exception as error:
            self.abort(error)

    async def _initialize(self, process: Process) -> None:
        try:
            await self._rpc.call("initialize", _INITIALIZE_PARAMS)
        except HarnessKilled as error:
            raise await failure_to_start(process, error) from None
        self._rpc.notify("initialized", {})

    def _on_end(self, failure: Exception) -> None:
        # While it is starting, `_start` reports a more precise error.
        if self._starting.done():
            self.abort(failure)

    def _fail(self, failure: Exception) -> None:
        self.failure = self.failure or failure
        for owner in set(self.owners.values()):
            owner.wake()

    def _on_notification(self, method: str, params: Json) -> None:
        self.message_count += not method.lower().endswith("delta")
        if method not in _HANDLED_NOTIFICATIONS:
            logger.debug("skipped a %r notification", method)
        match method, params:
            case "account/rateLimits/updated", {"rateLimits": dict(limits)}:
                self.rate_limits = RateLimits.parse(limits, cli="codex", what="rate limits")
            case "mcpServer/startupStatus/updated", {"status": "failed", "name": name}:
                self.warnings.mcp_server_failed(name, params.get("error"))
            case _, {"threadId": str(thread)} if thread in self.owners:
                self.owners[thread].handle(method, params)
            # A subagent may start before its parent has announced it, or after the parent closed.
            case "turn/started", {"threadId": thread, "turn": {"id": turn, "rootTurnId": root}}:
                if owner := next(
                    (one for one in self.owners.values() if one.owns_turn(root)), None
                ):
                    owner.handle(method, params)
                elif root != turn:
                    self.interrupt(thread, turn)

    async def _on_request(self, method: str, params: Json) -> Json:
        if owner := self.owners.get(params.get("threadId", "")):
            return await owner.answer(method, params)
        raise RpcError(f"hmz does not serve {method} here", code=RpcError.METHOD_NOT_FOUND)

    async def _on_hook(self, call: Json) -> str | None:
        owner = self.owners.get(call.get("agent_id", "")) or self.owners.get(call["session_id"])
        if call.get("hook_event_name") != AFTER_RESPONSE:
            return await owner.check_tool(call) if owner else TURN_STOPPED
        try:
            response = ResponseHookInput.parse(call, cli="codex", what="usage")
        except UnreadableMessage as error:
            # End the process before answering, or it would send another uncounted request.
            self._fail(error)
            await self.aclose()
            return None
        if owner:
            await owner.on_response_hook(response)
        return None
