"""One session as it is loaded in a server: its thread, and those of its subagents."""

import asyncio
from collections.abc import Callable, Set
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from hmz.flows import HookKind
from hmz.flows.errors import FlowException, HarnessKilled
from hmz.plugins import Json, RpcError, Spend
from hmz_driver_codex._commands import end_commands
from hmz_driver_codex._server import TURN_IS_OVER, Server
from hmz_driver_codex._usage import Meter

_UNLOAD_SECONDS = 20


@dataclass(eq=False)
class Thread:
    id: str
    meter: Meter
    running: str | None = None
    """The id of Codex's turn under way."""
    last_started: str | None = None
    goal: str | None = None
    """The status of its goal."""
    ran_commands: bool = False
    is_closed: bool = False
    name: str = ""
    """A subagent's, once its parent has told of it."""


class Reader(Protocol):
    """The turn that hears these threads now, or heard them last."""

    def is_over(self) -> bool: ...

    def read(self, thread: Thread, method: str, params: Json) -> None: ...

    def spent(self, spend: Spend) -> None: ...

    async def answer(self, method: str, params: Json) -> Json: ...

    async def judge(self, call: Json) -> str | None: ...


class Threads:
    """The `Owner` of a session's threads."""

    def __init__(self, server: Server, id: str, meter: Meter, hooks: Set[HookKind]) -> None:
        self.server = server
        self.hooks = hooks
        """The moments that Codex was set up to ask about."""
        self.reader: Reader | None = None
        self._all: dict[str, Thread] = {}
        self._roots: set[str] = set()
        self._changed = asyncio.Event()
        self.main = self._add(id, meter)

    def __getitem__(self, id: str) -> Thread:
        """The thread of that id. One that is new is a subagent's."""
        return self._all.get(id) or self._add(id, Meter(self.main.meter.model))

    @property
    def are_idle(self) -> bool:
        return not any(thread.running for thread in self._all.values())

    async def until(self, reached: Callable[[], object]) -> None:
        """Raises why the server ended, if that comes first."""
        while not reached():
            self.server.check()
            await self._changed.wait()

    async def clear_goal(self) -> None:
        if self.main.goal is not None:
            await self.server.attempt("thread/goal/clear", threadId=self.main.id)
            self.main.goal = None

    async def stop(self) -> None:
        """Bring every thread to rest. The reader must be over, so that none starts again."""
        for thread in self._all.values():
            if thread.running:
                self.server.interrupt(thread.id, thread.running)
        await self.clear_goal()
        await self.until(lambda: self.are_idle or self.server.failure)

    async def end_commands(self) -> None:
        threads = [thread for thread in self._all.values() if thread.ran_commands]
        await end_commands(self.server, [thread.id for thread in threads])
        for thread in threads:
            thread.ran_commands = False

    async def unload(self) -> None:
        """Return once another process may load the session."""
        try:
            async with asyncio.timeout(_UNLOAD_SECONDS):
                await self.stop()
                await asyncio.gather(*map(self._unsubscribe, self._all.values()))
        except TimeoutError:
            self.server.abandon(HarnessKilled("codex no longer answers"))
        finally:
            self.disown()

    def disown(self) -> None:
        for id in self._all:
            if self.server.owners.get(id) is self:
                del self.server.owners[id]

    def began(self, turn: str) -> bool:
        return turn in self._roots

    def wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    def hear(self, method: str, params: Json) -> None:
        thread = self[params["threadId"]]
        spend = self._follow(thread, method, params)
        if self.reader is not None:
            if spend is not None:
                self.reader.spent(spend)
            self.reader.read(thread, method, params)
        self.wake()

    async def answer(self, method: str, params: Json) -> Json:
        if self.reader is None:
            raise RpcError(TURN_IS_OVER)
        return await self.reader.answer(method, params)

    async def judge(self, call: Json) -> str | None:
        return await self.reader.judge(call) if self.reader else TURN_IS_OVER

    async def response_ended(self, told: Json) -> None:
        thread = self[told["thread_id"]]
        if thread is not self.main and not thread.name:
            # Its first response has overtaken its parent's word of it.
            thread.meter.model = told.get("model") or thread.meter.model
        spend = thread.meter.hook_told(told["turn_id"], told.get("token_usage"))
        if spend is not None and self.reader is not None:
            self.reader.spent(spend)
        if self.reader is None or self.reader.is_over():
            # The interrupt is on its way, and must not lose a race with the next request.
            with suppress(FlowException):
                await self.until(lambda: thread.running != told["turn_id"])

    def _add(self, id: str, meter: Meter) -> Thread:
        self.server.owners[id] = self
        self._all[id] = Thread(id, meter)
        return self._all[id]

    def _follow(self, thread: Thread, method: str, params: Json) -> Spend | None:
        match method, params:
            case "turn/started", {"turn": {"id": id} as turn}:
                thread.running = thread.last_started = id
                thread.is_closed = False
                self._roots.add(turn.get("rootTurnId") or id)
                if self.reader is None or self.reader.is_over():
                    self.server.interrupt(thread.id, id)
            case "turn/completed", {"turn": {"id": id}} if id == thread.running:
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
                thread.meter.model = model
            case "rawResponse/completed", {"usage": dict(usage)}:
                return thread.meter.event_told(usage)
            case "thread/tokenUsage/updated", {"tokenUsage": reading}:
                turn = params.get("turnId")
                return thread.meter.total_read(turn, reading, is_replay=turn != thread.last_started)
        return None

    async def _unsubscribe(self, thread: Thread) -> None:
        try:
            reply = await self.server.call("thread/unsubscribe", threadId=thread.id)
        except FlowException:
            return
        if reply["status"] == "unsubscribed":
            await self.until(lambda: thread.is_closed or self.server.failure)
