"""One process with one session in it."""

import asyncio
from contextlib import suppress
from typing import Any

from hmz.flows.errors import (
    FlowException,
    HarnessKilled,
    HarnessMissing,
    SessionError,
    UnsupportedOperation,
)
from hmz.plugins import (
    Json,
    JsonRpc,
    Process,
    RpcError,
    Services,
    SessionSetup,
    Spend,
    failure_to_start,
)
from hmz_driver_acp._bookmark import Bookmark
from hmz_driver_acp._failures import AUTH_REQUIRED, failure_of, words_of
from hmz_driver_acp._options import Options
from hmz_driver_acp._profile import Profile
from hmz_driver_acp._turn import CANCELLED, STOPPED, Turn
from hmz_driver_acp._usage import Meter

_PROTOCOL_VERSION = 1
_EXIT_SECONDS = 1.0
_TOTALS_SECONDS = 10.0


class Cli:
    """Owns the process. `open` comes first."""

    def __init__(self, process: Process, profile: Profile, services: Services) -> None:
        self.session = ""
        self.can_resume = False
        self.turn: Turn | None = None
        """The latest. It is kept once over, so that late spend has somewhere to go."""
        self.rpc = JsonRpc(
            process,
            services,
            name=profile.name,
            on_notification=self._hear,
            on_request=self._answer,
            on_end=lambda _: None,
        )
        self._process = process
        self._profile = profile
        self._meter = Meter()
        self._has_bridge = False

    async def open(self, setup: SessionSetup, source: Bookmark | None, fork: bool) -> str | None:
        """Make, resume or fork the session, and set its options. Gives any warning."""
        name = self._profile.name
        capabilities = await self._initialize()
        self.can_resume = _method_to_go_on(capabilities, fork=False) is not None
        place = {"cwd": setup.workdir, "mcpServers": []}
        opened = source and await self._go_on(source, place, capabilities, fork)
        if not opened:
            try:
                opened = await self.rpc.call("session/new", place)
            except RpcError as error:
                raise failure_of(name, error) from None
        self.session = opened["sessionId"]
        if self._profile.has_bridge and not self._has_bridge:
            raise HarnessMissing(
                f"{name} did not load hmz's plugin, without which nothing is billed or refused: "
                "let it load plugins, or upgrade it"
            )
        options = Options(self.rpc, self._profile, self.session, opened)
        warning = await options.choose(setup)
        self._meter.model = options.model
        if source:
            # The totals may start at those of earlier processes, which have been billed.
            await self.bill_remainder()
        return warning

    async def prompt(self, text: str) -> object:
        """Why the agent stopped."""
        # A CLI would take it for one of its own commands, and the model would never see it.
        if text.lstrip().startswith("/"):
            text = f"\N{ZERO WIDTH SPACE}{text}"
        params = {"sessionId": self.session, "prompt": [{"type": "text", "text": text}]}
        try:
            return (await self.rpc.call("session/prompt", params) or {}).get("stopReason")
        except RpcError as error:
            status = self.turn.status if self.turn else None
            raise failure_of(self._profile.name, error, status) from None

    def cancel(self) -> None:
        method = "_hmz/halt" if self._has_bridge else "session/cancel"
        self.rpc.notify(method, {"sessionId": self.session})

    async def bill_remainder(self) -> None:
        """Report what no update did, such as the request that compacts a history."""
        if method := self._profile.totals_method:
            with suppress(FlowException, TimeoutError):
                async with asyncio.timeout(_TOTALS_SECONDS):
                    totals = await self.rpc.call(method, {"sessionId": self.session})
                self._bill(self._meter.remainder(totals))

    async def aclose(self) -> None:
        await self.rpc.aclose(_EXIT_SECONDS)

    async def _initialize(self) -> Json:
        name = self._profile.name
        hello = {"protocolVersion": _PROTOCOL_VERSION, "clientCapabilities": {}}
        try:
            reply = await self.rpc.call("initialize", hello) or {}
        except RpcError as error:
            raise HarnessMissing(f"{name} does not speak ACP: {words_of(error)}") from None
        except HarnessKilled as error:
            raise await failure_to_start(self._process, error) from None
        if (version := reply.get("protocolVersion")) != _PROTOCOL_VERSION:
            raise HarnessMissing(f"{name} speaks ACP version {version}, not {_PROTOCOL_VERSION}")
        return reply.get("agentCapabilities") or {}

    async def _go_on(
        self, source: Bookmark, place: Json, capabilities: Json, fork: bool
    ) -> Json | None:
        """The reply that opens `source` or its fork; None if there was nothing to go on from."""
        name, session = self._profile.name, {"sessionId": source.session}
        method = _method_to_go_on(capabilities, fork=fork)
        if method is None:
            raise UnsupportedOperation(f"{name} cannot {'fork' if fork else 'resume'} a session")
        try:
            reply: Json = await self.rpc.call(method, place | session) or {}
        except RpcError as error:
            if error.code == AUTH_REQUIRED:
                raise failure_of(name, error) from None
            if not source.has_replies:
                return None
            message = f"{name} cannot go on from {source.session}: {words_of(error)}"
            raise SessionError(message) from None
        return session | reply

    def _hear(self, method: str, params: Json) -> None:
        match method, params:
            case "_hmz/ready", _:
                self._has_bridge = True
            case "_hmz/spent", _:
                self._bill(Spend(**params))
            case "session/update", {"update": {"_meta": {"usage": dict(usage)}}}:
                # With no turn yet, it is history being replayed.
                if self._profile.reports_usage and self.turn:
                    self._bill(self._meter.request(usage))
        if self.turn and not self.turn.is_over:
            self.turn.listener.alive()
            if params.get("sessionId", self.session) == self.session:
                self.turn.hear(method, params)

    async def _answer(self, method: str, params: Json) -> Any:
        turn = self.turn if self.turn and not self.turn.is_over else None
        match method:
            case "session/request_permission":
                return await turn.permit(params) if turn else CANCELLED
            case "_hmz/before_tool" if turn:
                _, refusal = await turn.tools.judge(params["toolCall"])
                return {"refusal": refusal}
            case "_hmz/before_tool" | "_hmz/before_request":
                return {"refusal": None if turn else STOPPED}
        raise RpcError(f"hmz does not serve {method}", code=RpcError.METHOD_NOT_FOUND)

    def _bill(self, spend: Spend | None) -> None:
        if spend and self.turn:
            self.turn.listener.spent(spend)


def _method_to_go_on(capabilities: Json, *, fork: bool) -> str | None:
    offered = capabilities.get("sessionCapabilities") or {}
    if offered.get(way := "fork" if fork else "resume") is not None:
        return f"session/{way}"
    return "session/load" if capabilities.get("loadSession") and not fork else None
