"""A Codex session. Its first turn loads its thread, because only a turn knows which hooks exist."""

import asyncio
import zlib
from collections.abc import Coroutine, Set
from typing import Any, NamedTuple, Self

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
    SetupWarnings,
    TurnListener,
    failure_for_images,
)
from hmz_driver_codex._failures import translate_load_error
from hmz_driver_codex._launch import Launcher
from hmz_driver_codex._requests import message_item
from hmz_driver_codex._routing import is_about_routed_provider, with_users_provider
from hmz_driver_codex._server import Server
from hmz_driver_codex._settings import HOOKS_ENABLED_AT_LOAD, UserConfig
from hmz_driver_codex._threads import SessionThreads
from hmz_driver_codex._turn import Turn
from hmz_driver_codex._usage import UsageTracker

_CLOSE_SECONDS = 5
_NEW_INSTRUCTIONS = (
    "The earlier instructions from hmz, such as where you may write, no longer apply."
)


class _Id(NamedTuple):
    """A conversation's id, which is stored as `THREAD+TOKENS+CHECKSUM`."""

    thread: str
    tokens: int
    """The thread's running total. Codex does not say how many tokens a fork inherited, and without
    that number a repeat of the source's last response would look like the fork's first."""
    checksum: int
    """That of the instructions which the model was last given."""

    @classmethod
    def parse(cls, id: str | None) -> Self:
        """Read `id`. A number that is missing is zero."""
        thread, *numbers = (id or "").split("+")
        tokens, checksum, *_ = (int(one) if one.isdecimal() else 0 for one in (*numbers, "", ""))
        return cls(thread, tokens, checksum)

    def __str__(self) -> str:
        return f"{self.thread}+{self.tokens}+{self.checksum}"


class CodexConversation(Conversation):
    def __init__(
        self,
        setup: SessionSetup,
        machine: Machine,
        provider: Json | None,
        pool: ServerPool[Server],
        services: Services,
        warnings: SetupWarnings,
    ) -> None:
        self.id = setup.resume
        self._setup = setup
        self._launcher = Launcher.of(setup, machine)
        self._provider = provider
        self._pool = pool
        self._services = services
        self._warnings = warnings
        self._known_checksum = (
            _Id.parse(self.id).checksum if self.id else _checksum(setup.instructions)
        )
        self._server: Server | None = None
        self._threads: SessionThreads | None = None
        self._missing_key: str | None = None
        self._loading: asyncio.Task[Any] | None = None
        self._turn: asyncio.Future[Turn | None] | None = None

    async def fork(self) -> None:
        """Fork the thread that `id` names, and point `id` at the fork."""
        await asyncio.shield(self._spawn_load(self._fork()))

    async def turn(self, prompt: Prompt, listener: TurnListener) -> Answer:
        self._turn = started = asyncio.get_running_loop().create_future()
        try:
            if self._loading is not None:
                await asyncio.wait([self._loading])
            hooks = {kind for kind in HOOKS_ENABLED_AT_LOAD if listener.has_hook(kind)}
            threads: SessionThreads = await asyncio.shield(
                self._spawn_load(self._ensure_loaded(hooks))
            )
            if prompt.images:
                await _check_takes_images(threads)
            turn = Turn(threads, prompt, listener, self._missing_key)
            started.set_result(turn)
            return await turn.run()
        finally:
            self._turn = None
            if not started.done():
                started.set_result(None)
            if self._threads is not None and (main := self._threads.main).last_started:
                self.id = str(_Id(main.id, main.usage_tracker.total, self._known_checksum))

    async def steer(self, text: str, *, queued: bool) -> bool:
        turn = await asyncio.shield(self._turn) if queued and self._turn else None
        return turn is not None and await turn.steer(text)

    async def aclose(self) -> None:
        if self._loading is not None:
            await asyncio.wait([self._loading], timeout=_CLOSE_SECONDS)
            if self._loading.cancel() and self._server is not None:
                self._server.abort(HarnessKilled("codex stopped responding"))
        await self._leave_server()

    def _spawn_load(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Run `work` in its own task: cancelling a load would leave a thread with no owner."""
        self._loading = self._services.spawn(_translate_errors(work, self._setup))
        return self._loading

    async def _fork(self) -> None:
        source = _Id.parse(self.id)
        server = await self._ensure_server()
        config = await UserConfig.read(server)
        settings = await config.thread_settings(self._setup, set(), self._provider)
        params = {"threadId": source.thread, **self._resume_params, **settings}
        try:
            reply = await server.call("thread/fork", **params)
        except RpcError as error:
            if not is_about_routed_provider(error):
                raise
            reply = await server.call("thread/fork", **with_users_provider(params, config.values))
        self.id = str(source._replace(thread=reply["thread"]["id"]))
        await SessionThreads(server, reply["thread"]["id"], UsageTracker(), set()).unload()

    async def _ensure_loaded(self, hooks: Set[HookKind]) -> SessionThreads:
        server = await self._ensure_server()
        if self._threads is not None and not hooks <= self._threads.hooks:
            # Codex ignores new settings for a thread that is already loaded.
            await self._unload()
        if self._threads is None:
            config = await UserConfig.read(server)
            self._missing_key = config.missing_key
            hooks = config.hooks_to_enable(hooks)
            settings = await config.thread_settings(self._setup, hooks, self._provider)
            load = self._start if self.id is None else self._resume
            self._threads = await load(server, settings, hooks)
            self._threads.is_sandboxed = config.keeps_sandbox
            self._threads.mcp_servers = tuple(self._setup.mcp_servers)
        await self._update_instructions(self._threads)
        return self._threads

    async def _update_instructions(self, threads: SessionThreads) -> None:
        """Add changed instructions to the history, as a resumed thread keeps its first ones."""
        text = self._setup.instructions
        if self._known_checksum != _checksum(text):
            note = message_item("developer", f"{_NEW_INSTRUCTIONS} {text}".strip())
            await threads.server.call("thread/inject_items", threadId=threads.main.id, items=[note])
            self._known_checksum = _checksum(text)

    async def _start(self, server: Server, settings: Json, hooks: Set[HookKind]) -> SessionThreads:
        # Passing `cwd` would make Codex mark that folder as trusted in the user's config.toml.
        reply = await server.call("thread/start", experimentalRawEvents=True, **settings)
        usage_tracker = UsageTracker(reply["model"], reply.get("serviceTier"))
        return SessionThreads(server, reply["thread"]["id"], usage_tracker, hooks)

    async def _resume(self, server: Server, settings: Json, hooks: Set[HookKind]) -> SessionThreads:
        try:
            return await self._load_without_goal(server, settings, hooks)
        except RpcError as error:
            if not is_about_routed_provider(error):
                raise
        # A thread keeps its provider, so one that gains or loses an endpoint goes on as a fork.
        await self._fork()
        return await self._load_without_goal(server, settings, hooks)

    async def _load_without_goal(
        self, server: Server, settings: Json, hooks: Set[HookKind]
    ) -> SessionThreads:
        id = _Id.parse(self.id).thread
        if (await server.try_call("thread/goal/get", threadId=id)).get("goal"):
            # A goal left by a killed process would start turns by itself, so clear it. First load
            # the thread with goals off: that fails if another process is still working on the goal.
            without_goals = settings | {"config": settings["config"] | {"features.goals": False}}
            held = await self._load_existing(server, without_goals, hooks)
            await server.try_call("thread/goal/clear", threadId=id)
            await held.unload()
        return await self._load_existing(server, settings, hooks)

    async def _load_existing(
        self, server: Server, settings: Json, hooks: Set[HookKind]
    ) -> SessionThreads:
        id, total, _ = _Id.parse(self.id)
        if id in server.owners:
            raise HarnessContended("codex: another session of this run is using this conversation")
        threads = SessionThreads(server, id, UsageTracker(total=total), hooks)
        try:
            reply = await server.call(
                "thread/resume", threadId=id, **self._resume_params, **settings
            )
        except BaseException:
            threads.unregister()
            raise
        threads.main.usage_tracker.model = reply["model"]
        threads.main.usage_tracker.service_tier = reply.get("serviceTier")
        return threads

    @property
    def _resume_params(self) -> Json:
        return {"cwd": self._setup.workdir, "excludeTurns": True}

    async def _ensure_server(self) -> Server:
        if self._server is not None and self._server.failure is not None:
            await self._leave_server()
        if self._server is None:
            self._server = await Server.take(
                self._pool, self._launcher, self._services, self._warnings
            )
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


async def _check_takes_images(threads: SessionThreads) -> None:
    """Raise for a model that Codex lists as text-only. It sends images to one that is unlisted."""
    model = threads.main.usage_tracker.model
    for one in (await threads.server.call("model/list", includeHidden=True))["data"]:
        if one["model"] == model and "image" not in one.get("inputModalities", ["image"]):
            raise failure_for_images("codex", model)


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


async def _translate_errors(work: Coroutine[Any, Any, Any], setup: SessionSetup) -> Any:
    try:
        return await work
    except RpcError as error:
        raise translate_load_error(error, setup.mcp_servers) from error
