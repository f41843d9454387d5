"""One `kimi web`, behind its relay: requests to it, and its events handed to their sessions."""

import asyncio
import copy
from contextlib import suppress
from importlib import resources
from typing import Any, Protocol

from hmz.flows import PermissionKind
from hmz.flows.errors import EnvConnectionError, HarnessError, HarnessKilled, HarnessMissing
from hmz.plugins import (
    Json,
    JsonRpc,
    Machine,
    Process,
    RpcError,
    Services,
    SessionSetup,
    failure_to_start,
    place_skills,
)
from hmz_driver_kimi._commands import Commands
from hmz_driver_kimi._config import kimi_home
from hmz_driver_kimi._failures import ATTEMPTS, failure_of_request
from hmz_driver_kimi._installation import check_installation, installed_files

_START_SECONDS = 120
# Kimi keeps the last events of every session that it has ever loaded.
_MOST_SESSIONS = 200
_DEFAULTS = {"KIMI_LOOP_MAX_ATTEMPTS_PER_STEP": str(ATTEMPTS)}
_REQUIRED = {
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
    """Whoever hears one session."""

    def hear(self, type: str, payload: Json) -> None:
        """An event. This may not block."""

    async def hold(self, hook: Json) -> str | None:
        """Kimi waits for this, before a tool or a round's end. Text refuses the tool."""

    def server_ended(self) -> None: ...


class Server:
    """It starts as soon as it is made, and `ready` says how that went."""

    def __init__(self, setup: SessionSetup, machine: Machine, services: Services) -> None:
        self.failure: Exception | None = None
        self.subscribers: dict[str, Subscriber] = {}
        self.loaded: set[str] = set()
        """Every session that has been open here."""
        self.commands = Commands(machine)
        self._services = services
        self._rpc: JsonRpc | None = None
        self._starting = services.spawn(self._start(setup, machine))

    async def ready(self) -> None:
        await asyncio.wait([self._starting])
        if self.failure is not None:
            # A copy, as the engine adds its advice to the error of each turn.
            raise copy.copy(self.failure)

    async def is_worn_out(self) -> bool:
        """Whether it has died, grown too big, or read instructions that have since changed."""
        if not self._starting.done():
            return False
        if self.failure is None and len(self.loaded) < _MOST_SESSIONS:
            with suppress(HarnessKilled, EnvConnectionError):
                return bool(await self._call("isStale", {}))
        return True

    async def hold_rounds(self) -> None:
        """From now on, ask before a round ends. That costs a process, so only goals want it."""
        await self._call("holdRounds", {})

    async def get(self, path: str) -> Any:
        return _data(await self._call("http", {"path": path}))

    async def post(self, path: str, body: Json | None = None) -> Any:
        return _data(await self._call("http", {"path": path, "body": body or {}}))

    async def subscribe(self, session: str, subscriber: Subscriber) -> None:
        self.loaded.add(session)
        if session not in (await self._socket("subscribe", session))["accepted"]:
            raise HarnessKilled(f"kimi will not send the events of {session}")
        self.subscribers[session] = subscriber

    async def unsubscribe(self, session: str) -> None:
        """Returns once all its earlier events have been heard."""
        await self._socket("unsubscribe", session)

    async def aclose(self) -> None:
        self._starting.cancel()
        await asyncio.wait([self._starting])
        if self._rpc is not None:
            await self._rpc.aclose()

    async def _socket(self, type: str, session: str) -> Any:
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
                mark = self.commands.variable
                await self._rpc.call("start", {"home": home, "skills": skills, "mark": mark})
                plugins = (await self.get("/plugins"))["plugins"]
        except TimeoutError:
            raise HarnessMissing(f"`kimi web` was not ready after {_START_SECONDS}s") from None
        except RpcError as error:
            raise HarnessMissing(f"kimi will not start: {error}") from error
        except HarnessKilled as error:
            raise await failure_to_start(process, error) from None
        if not any(one["id"] == "hmz" and one["state"] == "ok" for one in plugins):
            raise HarnessMissing("kimi did not load the plugin by which hmz holds up its tools")

    def _on_event(self, _: str, event: Json) -> None:
        if subscriber := self.subscribers.get(event.get("session_id", "")):
            subscriber.hear(event.get("type", ""), event.get("payload") or {})

    async def _on_hook(self, _: str, hook: Json) -> str | None:
        subscriber = self.subscribers.get(hook["session_id"])
        return await subscriber.hold(hook) if subscriber else "The session is closed."

    def _on_end(self, failure: Exception) -> None:
        self.failure = self.failure or failure
        for subscriber in self.subscribers.values():
            subscriber.server_ended()


async def _start_relay(setup: SessionSetup, machine: Machine, home: str) -> Process:
    folder = f"{machine.run_folder}/kimi-relay"
    files = resources.files(__package__).joinpath("relay").iterdir()
    await asyncio.gather(*(machine.write(f"{folder}/{f.name}", f.read_bytes()) for f in files))
    is_narrow = setup.fence.permission.system is PermissionKind.NONE
    cache = {"NODE_COMPILE_CACHE": f"{home}/cache/hmz-node"}
    return await setup.launch(
        machine,
        ["node", f"{folder}/relay.mjs"],
        variables={**_DEFAULTS, **cache, **setup.variables, **_REQUIRED},
        readable=await installed_files(setup, machine) if is_narrow else (),
        writable=[home],
    )


def _data(reply: Json) -> Any:
    if reply.get("code") != 0:
        raise failure_of_request(reply)
    return reply.get("data")
