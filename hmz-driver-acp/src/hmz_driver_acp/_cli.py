"""One ACP process, which serves one session."""

import asyncio
import logging
import re
from collections.abc import Sequence
from typing import Any

from hmz.flows import McpServer
from hmz.flows.errors import (
    FlowException,
    HarnessDropped,
    HarnessError,
    HarnessKilled,
    HarnessMissing,
    HarnessRefused,
    SessionLost,
    UnsupportedOperation,
)
from hmz.plugins import (
    TURN_STOPPED,
    Image,
    Json,
    JsonRpc,
    Machine,
    Process,
    RpcError,
    Services,
    SessionSetup,
    SetupWarnings,
    Spend,
    failure_to_start,
    suppress_and_log,
)
from hmz_driver_acp._failures import (
    AUTH_REQUIRED,
    error_text,
    is_loop_guard,
    says_session_is_gone,
    translate_failure,
)
from hmz_driver_acp._messages import (
    BridgeUsage,
    PromptResult,
    PromptUsage,
    RequestUsage,
    SessionCost,
    SessionTotals,
)
from hmz_driver_acp._options import ConfigOptions
from hmz_driver_acp._profile import Profile
from hmz_driver_acp._protocol_usage import ProtocolUsage
from hmz_driver_acp._resume_token import ResumeToken
from hmz_driver_acp._turn import CANCELLED, LOOP_DETECTED, Turn
from hmz_driver_acp._usage import UsageTracker

logger = logging.getLogger("hmz.driver.acp")

_PROTOCOL_VERSION = 1
_EXIT_SECONDS = 1.0
_SIGN_IN_SECONDS = 60.0
_TOTALS_SECONDS = 10.0


class Cli:
    """A running CLI. Call `open` before anything else. Subclass it for a CLI's own methods."""

    command_prefixes: tuple[str, ...] = ("/",)

    def __init__(
        self, process: Process, profile: Profile, services: Services, warnings: SetupWarnings
    ) -> None:
        self.session = ""
        self.can_resume = False
        self.is_prompting = False
        self.turn: Turn | None = None
        """The latest turn. It is kept after it ends, so that late usage is still reported."""
        self.rpc = JsonRpc(
            process,
            services,
            name=profile.name,
            on_notification=self._on_notification,
            on_request=self._on_request,
            on_end=lambda _: None,
        )
        self._process = process
        self._profile = profile
        self._services = services
        self._warnings = warnings
        self._usage_tracker = UsageTracker()
        self.protocol_usage = ProtocolUsage(is_running_total=profile.usage_scope == "process")
        self._has_bridge = False
        self._auth_methods: list[str] = []

    async def open(
        self, setup: SessionSetup, machine: Machine, source: ResumeToken | None, fork: bool
    ) -> str | None:
        """Create, resume or fork the session, and set its options. Return a warning, if any."""
        name = self._profile.name
        capabilities = await self._initialize()
        await self._authenticate()
        self.can_resume = _resume_method(capabilities, fork=False) is not None
        servers = setup.mcp_servers.items() if self._profile.sends_mcp_servers else ()
        location = {"cwd": setup.workdir, "mcpServers": [_mcp_server(*one) for one in servers]}
        location |= await self._session_fields(setup, machine)
        opened = source and await self._resume(source, location, capabilities, fork)
        if source and opened:
            self.protocol_usage.cost = self.protocol_usage.cost or source.cost
        if not opened:
            try:
                opened = await self.rpc.call("session/new", location)
            except RpcError as error:
                raise self._failure_to_open(error) from None
        self.session = opened["sessionId"]
        if self._profile.has_bridge and not self._has_bridge:
            raise HarnessMissing(
                f"{name} did not load hmz's plugin, which budgets and hooks need: "
                "let it load plugins, or upgrade it"
            )
        options = ConfigOptions(self.rpc, self._profile, self.session, opened)
        warning = await options.choose(setup)
        self._usage_tracker.model = options.model
        if source:
            # With no turn yet this only sets a baseline: earlier processes reported these totals.
            await self.report_remaining_usage()
        self.warn_of_failed_servers()
        return warning

    @property
    def model(self) -> str:
        """The session's model, or "" if the CLI does not name it."""
        return self._usage_tracker.model

    @property
    def _live_turn(self) -> Turn | None:
        return self.turn if self.turn and not self.turn.status.is_stopping else None

    def warn_of_failed_servers(self) -> None:
        """Pass on the failed MCP servers of a CLI that names them only on stderr."""
        if pattern := self._profile.failed_servers_pattern:
            for names in re.findall(pattern, self.rpc.lines.stderr):
                for name in names.split(", "):
                    self._warnings.mcp_server_failed(name)

    async def prompt(self, text: str, images: Sequence[Image] = ()) -> str:
        """Send a prompt, and return the stop reason."""
        # Otherwise the CLI would run it as a slash command, and the model would never see it.
        if text.lstrip().startswith(self.command_prefixes):
            text = f"\N{ZERO WIDTH SPACE}{text}"
        blocks = [
            {"type": "image", "mimeType": one.media_type, "data": one.base64} for one in images
        ]
        params = {"sessionId": self.session, "prompt": [*blocks, {"type": "text", "text": text}]}
        self.is_prompting = True
        try:
            reply = await self.rpc.call("session/prompt", params | self._prompt_fields())
        except RpcError as error:
            if stop_reason := self._stop_reason_in(error):
                return stop_reason
            status = self.turn.http_status if self.turn else None
            raise translate_failure(self._profile.name, error, status) from None
        finally:
            self.is_prompting = False
        result = PromptResult.parse(reply, cli=self._profile.name, what="result")
        if self._profile.usage_scope and reply.get("usage") is not None:
            usage = PromptUsage.parse(reply["usage"], cli=self._profile.name, what="usage")
            self._report(self.protocol_usage.on_result(usage, self.model))
        return result.stop_reason

    async def steer(self, text: str) -> bool:
        """Add `text` to the running prompt, and return True if that worked. ACP itself cannot."""
        return False

    def cancel(self) -> None:
        method = "_hmz/halt" if self._has_bridge else "session/cancel"
        self.rpc.notify(method, {"sessionId": self.session})

    async def report_remaining_usage(self) -> None:
        """Report the usage that had no update of its own, such as compacting the history.

        Raises:
            UnreadableMessage: The totals cannot be parsed.
        """
        if (method := self._profile.totals_method) is None:
            return
        reply = None
        with suppress_and_log(logger, method, FlowException, TimeoutError):
            async with asyncio.timeout(_TOTALS_SECONDS):
                reply = await self.rpc.call(method, {"sessionId": self.session})
        if reply is not None:
            totals = SessionTotals.parse(reply, cli=self._profile.name, what="usage")
            self._report(self._usage_tracker.on_totals(totals))

    async def aclose(self) -> None:
        await self.rpc.aclose(_EXIT_SECONDS)

    async def _initialize(self) -> Json:
        name = self._profile.name
        params = {"protocolVersion": _PROTOCOL_VERSION, "clientCapabilities": {}}
        try:
            reply = await self.rpc.call("initialize", params) or {}
        except RpcError as error:
            raise HarnessMissing(f"{name} does not speak ACP: {error_text(error)}") from None
        except HarnessKilled as error:
            raise await failure_to_start(self._process, error) from None
        if (version := reply.get("protocolVersion")) != _PROTOCOL_VERSION:
            raise HarnessMissing(f"{name} speaks ACP version {version}, not {_PROTOCOL_VERSION}")
        self._auth_methods = [str(one.get("id")) for one in reply.get("authMethods") or ()]
        return reply.get("agentCapabilities") or {}

    async def _authenticate(self) -> None:
        name, method = self._profile.name, self._profile.auth_method
        if not method:
            return
        try:
            async with asyncio.timeout(_SIGN_IN_SECONDS):
                await self.rpc.call("authenticate", {"methodId": method})
        except RpcError as error:
            reason = error_text(error)
        except TimeoutError:
            reason = f"no answer in {_SIGN_IN_SECONDS:g}s, so it may be waiting for a person"
        else:
            return
        offered = ", ".join(self._auth_methods) or "none"
        raise HarnessRefused(
            f"{name} cannot sign in with {method!r}: {reason}. It offers {offered}"
        )

    def _failure_to_open(self, error: RpcError) -> HarnessError:
        failure = translate_failure(self._profile.name, error)
        can_be_set = self._profile.command and not self._profile.auth_method
        if isinstance(failure, HarnessRefused) and self._auth_methods and can_be_set:
            offered = ", ".join(self._auth_methods)
            return HarnessRefused(f"{failure} (for `auth_method`, it offers {offered})")
        return failure

    def _stop_reason_in(self, error: RpcError) -> str | None:
        """Return a stop reason if the error only says that the answer was cut short."""
        return LOOP_DETECTED if is_loop_guard(error) else None

    def _prompt_fields(self) -> Json:
        """Return the CLI's own parameters for `session/prompt`."""
        return {}

    async def _session_fields(self, setup: SessionSetup, machine: Machine) -> Json:
        """Return the CLI's own parameters for a request that opens a session."""
        return {}

    async def _resume(
        self, source: ResumeToken, location: Json, capabilities: Json, fork: bool
    ) -> Json | None:
        """Resume or fork `source`, and return the reply. Return None if it was never stored."""
        name, session = self._profile.name, {"sessionId": source.session}
        method = _resume_method(capabilities, fork=fork)
        if method is None:
            raise UnsupportedOperation(f"{name} cannot {'fork' if fork else 'resume'} a session")
        try:
            reply: Json = await self.rpc.call(method, location | session) or {}
        except RpcError as error:
            if error.code == AUTH_REQUIRED:
                raise self._failure_to_open(error) from None
            if not source.has_replies:
                logger.debug(
                    "starting a new session, as %s was not stored: %s", source.session, error
                )
                return None
            message = f"{name} cannot resume the session {source.session}: {error_text(error)}"
            if says_session_is_gone(error) or await self._is_unlisted(source, capabilities):
                raise SessionLost(message) from None
            raise HarnessDropped(message) from None
        return session | reply

    async def _is_unlisted(self, source: ResumeToken, capabilities: Json) -> bool:
        """Return True if the CLI can list its sessions, and `source` is not among them."""
        if (capabilities.get("sessionCapabilities") or {}).get("list") is None:
            return False
        params = {"cwd": source.workdir}
        with suppress_and_log(logger, "listing sessions", RpcError):
            while True:
                page = await self.rpc.call("session/list", params)
                if any(one["sessionId"] == source.session for one in page["sessions"]):
                    return False
                if not page.get("nextCursor"):
                    return True
                params["cursor"] = page["nextCursor"]
        return False

    def _on_notification(self, method: str, params: Json) -> None:
        match method, params:
            case "_hmz/ready", _:
                self._has_bridge = True
            case "_hmz/mcp_failed", {"name": name}:
                self._warnings.mcp_server_failed(name, params.get("error"))
            case "_hmz/spent", _:
                self._on_bridge_usage(params)
            case "session/update", {"update": {"_meta": {"usage": usage}}} if usage is not None:
                # Before the first turn, the CLI is only replaying history.
                if self._profile.reports_usage and self.turn:
                    request = RequestUsage.parse(usage, cli=self._profile.name, what="usage")
                    self._report(self._usage_tracker.on_request(request))
            case "session/update", {
                "update": {"sessionUpdate": "usage_update", "cost": dict(cost)}
            }:
                if self._profile.usage_scope:
                    total = SessionCost.parse(cost, cli=self._profile.name, what="cost")
                    # Before the first turn this is history, and only sets the baseline.
                    self._report(self.protocol_usage.on_cost(total, self.model))
            case _ if method != "session/update" and not method.startswith("_hmz/"):
                logger.debug("skipped a %r notification", method)
        if turn := self._live_turn:
            turn.listener.alive()
            if params.get("sessionId", self.session) == self.session:
                turn.handle(method, params)

    async def _on_request(self, method: str, params: Json) -> Any:
        turn = self._live_turn
        match method:
            case "session/request_permission":
                return await turn.answer_permission(params) if turn else CANCELLED
            case "_hmz/before_tool" if turn:
                _, refusal = await turn.tools.check(params["toolCall"])
                return {"refusal": refusal}
            case "_hmz/before_request" if turn:
                return {"refusal": turn.check_request(params)}
            case "_hmz/before_tool" | "_hmz/before_request":
                return {"refusal": TURN_STOPPED}
        raise RpcError(f"hmz does not serve {method}", code=RpcError.METHOD_NOT_FOUND)

    def _on_bridge_usage(self, params: Json) -> None:
        usage = BridgeUsage.parse(params, cli=self._profile.name, what="usage")
        has_no_price = "cost" in params and params["cost"] is None
        if usage.cost is None and not has_no_price and self.turn:
            self.turn.usage.warn_cost_unreadable("cost")
        self._report(Spend(**usage.model_dump()))

    def _report(self, spend: Spend | None) -> None:
        if self.turn:
            self.turn.spent(spend)


def _mcp_server(name: str, server: McpServer) -> Json:
    secrets = {**server.variables, **server.headers}
    pairs = [{"name": key, "value": value} for key, value in secrets.items()]
    if server.url:
        return {"type": "http", "name": name, "url": server.url, "headers": pairs}
    command, *args = server.command
    return {"name": name, "command": command, "args": args, "env": pairs}


def _resume_method(capabilities: Json, *, fork: bool) -> str | None:
    offered = capabilities.get("sessionCapabilities") or {}
    if offered.get(action := "fork" if fork else "resume") is not None:
        return f"session/{action}"
    return "session/load" if capabilities.get("loadSession") and not fork else None
