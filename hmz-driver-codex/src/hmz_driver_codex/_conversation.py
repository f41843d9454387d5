"""A session. Its thread is loaded by its first turn, which knows what hooks are hung."""

import asyncio
from collections.abc import Coroutine, Set
from typing import Any

from hmz.flows import HookKind
from hmz.flows.errors import HarnessContended, HarnessKilled
from hmz.plugins import (
    Answer,
    Conversation,
    Json,
    Machine,
    Prompt,
    RpcError,
    ServerPool,
    Services,
    SessionSetup,
    TurnListener,
)
from hmz_driver_codex._failures import refusal_of
from hmz_driver_codex._launch import Launcher
from hmz_driver_codex._server import Server
from hmz_driver_codex._settings import SET_UP_AT_LOAD, UserConfig
from hmz_driver_codex._threads import Threads
from hmz_driver_codex._turn import Turn
from hmz_driver_codex._usage import Meter

_CLOSE_SECONDS = 5


class CodexConversation(Conversation):
    """`id` is `THREAD+TOKENS`. Codex never says how many tokens a fork inherited, and without that
    a repeat of its source's last response could not be told from its own first.
    """

    def __init__(
        self, setup: SessionSetup, machine: Machine, pool: ServerPool[Server], services: Services
    ) -> None:
        self.id = setup.resume
        self._setup = setup
        self._launcher = Launcher.of(setup, machine)
        self._pool = pool
        self._services = services
        self._server: Server | None = None
        self._threads: Threads | None = None
        self._missing_key: str | None = None
        self._preparing: asyncio.Task[Any] | None = None
        self._turn: asyncio.Future[Turn | None] | None = None

    async def fork(self) -> None:
        """Become a copy of the conversation that `id` names now."""
        await asyncio.shield(self._prepare(self._fork()))

    async def turn(self, prompt: Prompt, listener: TurnListener) -> Answer:
        self._turn = begun = asyncio.get_running_loop().create_future()
        try:
            if self._preparing is not None:
                await asyncio.wait([self._preparing])
            hooks = {kind for kind in SET_UP_AT_LOAD if listener.hears(kind)}
            threads: Threads = await asyncio.shield(self._prepare(self._loaded(hooks)))
            turn = Turn(threads, prompt, listener, self._missing_key)
            begun.set_result(turn)
            return await turn.take()
        finally:
            self._turn = None
            if not begun.done():
                begun.set_result(None)
            if self._threads is not None and (main := self._threads.main).last_started:
                self.id = f"{main.id}+{main.meter.total}"

    async def steer(self, text: str, *, queued: bool) -> bool:
        turn = await asyncio.shield(self._turn) if queued and self._turn else None
        return turn is not None and await turn.steer(text)

    async def aclose(self) -> None:
        if self._preparing is not None:
            await asyncio.wait([self._preparing], timeout=_CLOSE_SECONDS)
            if self._preparing.cancel() and self._server is not None:
                self._server.abandon(HarnessKilled("codex no longer answers"))
        await self._leave_server()

    def _prepare(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """In a task of its own: a load that was cut short would leave a thread that nobody owns."""
        self._preparing = self._services.spawn(_translated(work))
        return self._preparing

    async def _fork(self) -> None:
        source, total = self._history()
        server = await self._living_server()
        settings = await (await UserConfig.read(server)).thread_settings(self._setup, set())
        reply = await server.call("thread/fork", threadId=source, **self._going_on, **settings)
        self.id = f"{reply['thread']['id']}+{total}"
        await Threads(server, reply["thread"]["id"], Meter(), set()).unload()

    async def _loaded(self, hooks: Set[HookKind]) -> Threads:
        server = await self._living_server()
        if self._threads is not None and not hooks <= self._threads.hooks:
            # A loaded thread takes no new settings.
            await self._unload()
        if self._threads is None:
            config = await UserConfig.read(server)
            self._missing_key = config.missing_key
            settings = await config.thread_settings(self._setup, hooks)
            load = self._start if self.id is None else self._resume
            self._threads = await load(server, settings, hooks)
        return self._threads

    async def _start(self, server: Server, settings: Json, hooks: Set[HookKind]) -> Threads:
        # No `cwd`: naming one has Codex write that it is trusted into the user's config.toml.
        reply = await server.call("thread/start", experimentalRawEvents=True, **settings)
        return Threads(server, reply["thread"]["id"], Meter(reply["model"]), hooks)

    async def _resume(self, server: Server, settings: Json, hooks: Set[HookKind]) -> Threads:
        id, _ = self._history()
        if (await server.attempt("thread/goal/get", threadId=id)).get("goal"):
            # One that a killed process left would start turns unasked. But anyone can clear a goal,
            # so first hold the thread, which proves that nobody is pursuing it.
            without_goals = settings | {"config": settings["config"] | {"features.goals": False}}
            held = await self._take_up(server, without_goals, hooks)
            await server.attempt("thread/goal/clear", threadId=id)
            await held.unload()
        return await self._take_up(server, settings, hooks)

    async def _take_up(self, server: Server, settings: Json, hooks: Set[HookKind]) -> Threads:
        id, total = self._history()
        if id in server.owners:
            raise HarnessContended("codex: another session of this run holds the conversation")
        threads = Threads(server, id, Meter(total=total), hooks)
        try:
            reply = await server.call("thread/resume", threadId=id, **self._going_on, **settings)
        except BaseException:
            threads.disown()
            raise
        threads.main.meter.model = reply["model"]
        return threads

    @property
    def _going_on(self) -> Json:
        return {"cwd": self._setup.workdir, "excludeTurns": True}

    def _history(self) -> tuple[str, int]:
        thread, _, total = (self.id or "").partition("+")
        return thread, int(total) if total.isdecimal() else 0

    async def _living_server(self) -> Server:
        if self._server is not None and self._server.failure is not None:
            await self._leave_server()
        if self._server is None:
            self._server = await Server.take(self._pool, self._launcher, self._services)
        return self._server

    async def _unload(self) -> None:
        if self._threads is not None:
            threads, self._threads = self._threads, None
            await threads.unload()
            await threads.end_commands()

    async def _leave_server(self) -> None:
        try:
            await self._unload()
        finally:
            if self._server is not None:
                self._pool.give_back(self._server)
                self._server = None


async def _translated(work: Coroutine[Any, Any, Any]) -> Any:
    try:
        return await work
    except RpcError as error:
        raise refusal_of(error) from error
