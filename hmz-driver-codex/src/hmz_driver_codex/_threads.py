"""One session's threads in a server: its main thread, and one for each subagent."""

import asyncio
import logging
from collections.abc import Set
from dataclasses import dataclass
from typing import Protocol

from hmz.flows import HookKind
from hmz.flows.errors import HarnessKilled
from hmz.plugins import TURN_STOPPED, Json, RpcError, Spend, TurnStatus, Waiter
from hmz_driver_codex._commands import end_commands
from hmz_driver_codex._messages import (
    ResponseCompleted,
    ResponseHookInput,
    TurnCompleted,
    UsageUpdated,
)
from hmz_driver_codex._server import Server
from hmz_driver_codex._usage import UsageTracker

logger = logging.getLogger("hmz.driver.codex")

_UNLOAD_SECONDS = 20
# The running total comes once the previous response's tools have finished.
_BEFORE_A_REQUEST = ("turn/started", "thread/tokenUsage/updated")


@dataclass(eq=False)
class Thread:
    id: str
    usage_tracker: UsageTracker
    running: str | None = None
    """The id of the Codex turn that is running in it, if any."""
    last_started: str | None = None
    goal: str | None = None
    """The status of its goal."""
    awaits_response: bool = False
    """Whether its turn may have sent a model request whose usage has not been reported."""
    ran_commands: bool = False
    is_closed: bool = False
    name: str = ""
    """A subagent's name, once its parent has announced it."""


class TurnHandler(Protocol):
    """The current or latest turn, which receives the threads' messages."""

    status: TurnStatus

    def handle(self, thread: Thread, method: str, params: Json) -> None: ...

    def spent(self, spend: Spend) -> None: ...

    async def answer(self, method: str, params: Json) -> Json: ...

    async def check_tool(self, call: Json) -> str | None: ...


class SessionThreads:
    """Tracks the state of a session's threads, and passes their messages to its turn."""

    def __init__(
        self, server: Server, id: str, usage_tracker: UsageTracker, hooks: Set[HookKind]
    ) -> None:
        self.server = server
        self.hooks = hooks
        """The hooks that were enabled when the main thread was loaded."""
        self.is_sandboxed = False
        """Whether they run in Codex's own sandbox, which an approved call would leave."""
        self.mcp_servers: tuple[str, ...] = ()
        """The names of the session's own MCP servers."""
        self.handler: TurnHandler | None = None
        self._by_id: dict[str, Thread] = {}
        self._root_turns: set[str] = set()
        self.waiter = Waiter(lambda: server.failure)
        self.main = self._add(id, usage_tracker)

    def __getitem__(self, id: str) -> Thread:
        """Return the thread with this id. An unknown id is a new subagent's."""
        main = self.main.usage_tracker
        return self._by_id.get(id) or self._add(id, UsageTracker(main.model, main.service_tier))

    @property
    def are_idle(self) -> bool:
        return not any(thread.running for thread in self._by_id.values())

    async def clear_goal(self) -> None:
        if self.main.goal is not None:
            await self.server.try_call("thread/goal/clear", threadId=self.main.id)
            self.main.goal = None

    async def drain(self) -> None:
        """Wait briefly for the usage of the responses that Codex has already been sent."""
        await self.waiter.drain(
            lambda: not any(one.running and one.awaits_response for one in self._by_id.values()),
            lambda: self.server.message_count,
        )

    async def stop(self) -> None:
        """Interrupt every thread and wait for it. End the turn first, so that none restarts."""
        for thread in self._by_id.values():
            if thread.running:
                self.server.interrupt(thread.id, thread.running)
        await self.clear_goal()
        await self.waiter.until(lambda: self.are_idle or self.server.failure)

    async def end_commands(self) -> None:
        threads = [thread for thread in self._by_id.values() if thread.ran_commands]
        await end_commands(self.server, [thread.id for thread in threads])
        for thread in threads:
            thread.ran_commands = False

    async def unload(self) -> None:
        """Return once another process may load the session."""
        try:
            async with asyncio.timeout(_UNLOAD_SECONDS):
                await self.stop()
                await asyncio.gather(*map(self._unsubscribe, self._by_id.values()))
        except TimeoutError:
            self.server.abort(HarnessKilled("codex stopped responding"))
        finally:
            self.unregister()

    def unregister(self) -> None:
        for id in self._by_id:
            if self.server.owners.get(id) is self:
                del self.server.owners[id]

    def owns_turn(self, turn: str) -> bool:
        return turn in self._root_turns

    def wake(self) -> None:
        self.waiter.wake()

    def handle(self, method: str, params: Json) -> None:
        thread = self[params["threadId"]]
        spend = self._update_state(thread, method, params)
        if self.handler is not None:
            if spend is not None:
                thread.awaits_response = False
                self.handler.spent(spend)
            elif method in _BEFORE_A_REQUEST and not self.handler.status.is_stopping:
                thread.awaits_response = True
            self.handler.handle(thread, method, params)
        self.wake()

    async def answer(self, method: str, params: Json) -> Json:
        if self.handler is None:
            raise RpcError(TURN_STOPPED)
        return await self.handler.answer(method, params)

    async def check_tool(self, call: Json) -> str | None:
        return await self.handler.check_tool(call) if self.handler else TURN_STOPPED

    async def on_response_hook(self, response: ResponseHookInput) -> None:
        thread = self[response.thread_id]
        if thread is not self.main and not thread.name:
            # Its first response arrived before its parent announced it, with its model.
            thread.usage_tracker.model = response.model or thread.usage_tracker.model
        spend = thread.usage_tracker.on_hook(response.turn_id, response.token_usage)
        thread.awaits_response = False
        self.wake()
        if spend is not None and self.handler is not None:
            self.handler.spent(spend)
        if self.handler is None or self.handler.status.is_stopping:
            # Hold the next request back until the interrupt has taken effect.
            await self.waiter.until(
                lambda: thread.running != response.turn_id or self.server.failure
            )

    def _add(self, id: str, usage_tracker: UsageTracker) -> Thread:
        self.server.owners[id] = self
        self._by_id[id] = Thread(id, usage_tracker)
        return self._by_id[id]

    def _update_state(self, thread: Thread, method: str, params: Json) -> Spend | None:
        match method, params:
            case "turn/started", {"turn": {"id": id} as turn}:
                thread.running = thread.last_started = id
                thread.is_closed = False
                self._root_turns.add(turn.get("rootTurnId") or id)
                if self.handler is None or self.handler.status.is_stopping:
                    self.server.interrupt(thread.id, id)
            case "turn/completed", _:
                if (
                    TurnCompleted.parse(params, cli="codex", what="result").turn.id
                    == thread.running
                ):
                    thread.running = None
            case "thread/closed", _:
                thread.running, thread.is_closed = None, True
            case "thread/goal/updated", {"goal": {"status": status}}:
                thread.goal = status
            case "thread/goal/cleared", _ if thread.running:
                thread.goal = None
            case "item/started", {"item": {"type": "commandExecution"}}:
                thread.ran_commands = True
            case "model/rerouted", {"toModel": model}:
                thread.usage_tracker.model = model
            case "rawResponse/completed", _:
                response = ResponseCompleted.parse(params, cli="codex", what="usage")
                return thread.usage_tracker.on_event(response.usage)
            case "thread/tokenUsage/updated", _:
                update = UsageUpdated.parse(params, cli="codex", what="usage")
                return thread.usage_tracker.on_total(
                    update, is_replay=update.turn_id != thread.last_started
                )
        return None

    async def _unsubscribe(self, thread: Thread) -> None:
        reply = await self.server.try_call("thread/unsubscribe", threadId=thread.id)
        if reply.get("status") == "unsubscribed":
            await self.waiter.until(lambda: thread.is_closed or self.server.failure)
