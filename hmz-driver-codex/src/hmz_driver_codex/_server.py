"""One `codex app-server` process. What it says of a thread goes to that thread's owner."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from typing import Any, Protocol

from hmz.flows.errors import FlowException, HarnessKilled
from hmz.plugins import (
    Json,
    JsonRpc,
    Process,
    RpcError,
    ServerPool,
    Services,
    failure_to_start,
    place_skills,
)
from hmz_driver_codex._launch import Launcher
from hmz_driver_codex._relay import AFTER_RESPONSE, Relay

TURN_IS_OVER = "The turn was stopped."

_GREETING = {
    "clientInfo": {"name": "hmz", "version": "0.1.0"},
    "capabilities": {
        "experimentalApi": True,
        "optOutNotificationMethods": ["rawResponseItem/completed", "turn/diff/updated"],
    },
}
_EXIT_SECONDS = 1.0


class Owner(Protocol):
    """Whoever has threads loaded in a server."""

    def began(self, turn: str) -> bool:
        """Whether `turn` is one of its own, so that the subagents rooted in it are too."""

    def hear(self, method: str, params: Json) -> None: ...

    def wake(self) -> None:
        """The process has ended."""

    async def answer(self, method: str, params: Json) -> Json: ...

    async def judge(self, call: Json) -> str | None: ...

    async def response_ended(self, told: Json) -> None:
        """The thread's next request waits for this."""


class Server:
    """Starts when it is made. Use it once it is `ready`."""

    def __init__(self, launcher: Launcher, services: Services) -> None:
        self.launcher = launcher
        self.services = services
        self.owners: dict[str, Owner] = {}
        self.failure: Exception | None = None
        self.rate_limits: Json = {}
        self._process: Process | None = None
        self._rpc: JsonRpc
        self._relay: asyncio.Task[Relay] | None = None
        self._starting = services.spawn(self._start())

    @staticmethod
    async def take(pool: ServerPool["Server"], launcher: Launcher, services: Services) -> "Server":
        return await pool.take(launcher, lambda: Server(launcher, services))

    async def ready(self) -> None:
        await asyncio.wait([self._starting])
        self.check()

    async def is_worn_out(self) -> bool:
        """Whether it has died or lost its workdir: its fence does not open one made there anew."""
        if not self._starting.done():
            return False
        if self.failure is None:
            with suppress(FlowException):
                await self.call("config/read", cwd=".")
                return False
        return True

    def check(self) -> None:
        """Raise why the server is of no more use, if that is so."""
        if self.failure is not None:
            # A copy, as the engine rewrites the message of what each turn raises.
            raise type(self.failure)(*self.failure.args) from self.failure

    async def call(self, method: str, **params: object) -> Any:
        return await self._rpc.call(method, params)

    async def attempt(self, method: str, **params: object) -> Json:
        """A request whose failure means that there was nothing left to do."""
        with suppress(FlowException):
            return await self.call(method, **params) or {}
        return {}

    def interrupt(self, thread: str, turn: str) -> None:
        self.services.spawn(self.attempt("turn/interrupt", threadId=thread, turnId=turn))

    async def hooks(self, events: Collection[str]) -> Json:
        """The setting that has a thread wait for its owner at each of `events`."""
        if self._relay is None:
            starting = Relay.start(self.launcher, self.services, self._judge, self.abandon)
            self._relay = self.services.spawn(starting)
        try:
            return (await asyncio.shield(self._relay)).hooks(events)
        except FlowException as error:
            self.abandon(error)
            raise

    def abandon(self, failure: Exception) -> None:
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
            with suppress(FlowException):
                await (await self._relay).lines.aclose(grace=0)

    async def _start(self) -> None:
        try:
            self._process = process = await self.launcher.start_server()
            self._rpc = JsonRpc(
                process,
                self.services,
                name="codex",
                on_notification=self._hear,
                on_request=self._answer,
                on_end=self._ended,
            )
            await self._greet(process)
            if self.launcher.skills:
                folder = await place_skills(self.launcher.machine, self.launcher.skills)
                await self.call("skills/extraRoots/set", extraRoots=[folder])
        except Exception as error:
            self.abandon(error)

    async def _greet(self, process: Process) -> None:
        try:
            await self._rpc.call("initialize", _GREETING)
        except HarnessKilled as error:
            raise await failure_to_start(process, error) from None
        self._rpc.notify("initialized", {})

    def _ended(self, failure: Exception) -> None:
        # Before that, `_start` gives the better reason.
        if self._starting.done():
            self.abandon(failure)

    def _fail(self, failure: Exception) -> None:
        self.failure = self.failure or failure
        for owner in set(self.owners.values()):
            owner.wake()

    def _hear(self, method: str, params: Json) -> None:
        match method, params:
            case "account/rateLimits/updated", {"rateLimits": dict(limits)}:
                self.rate_limits = limits
            case _, {"threadId": str(thread)} if thread in self.owners:
                self.owners[thread].hear(method, params)
            # A subagent may start before its parent has named it, or after its parent has gone.
            case "turn/started", {"threadId": thread, "turn": {"id": turn, "rootTurnId": root}}:
                if owner := next((one for one in self.owners.values() if one.began(root)), None):
                    owner.hear(method, params)
                elif root != turn:
                    self.interrupt(thread, turn)

    async def _answer(self, method: str, params: Json) -> Json:
        if owner := self.owners.get(params.get("threadId", "")):
            return await owner.answer(method, params)
        raise RpcError(f"hmz does not serve {method} here", code=RpcError.METHOD_NOT_FOUND)

    async def _judge(self, call: Json) -> str | None:
        owner = self.owners.get(call.get("agent_id", "")) or self.owners.get(call["session_id"])
        if call.get("hook_event_name") != AFTER_RESPONSE:
            return await owner.judge(call) if owner else TURN_IS_OVER
        if owner:
            await owner.response_ended(call)
        return None
