"""One headless Copilot process, which holds one session."""

import asyncio
import logging
from typing import Any

from hmz.flows import EnvError, HarnessError, HarnessKilled, SessionLost
from hmz.plugins import (
    TURN_STOPPED,
    Json,
    JsonRpc,
    Process,
    RpcError,
    Services,
    UnreadableMessage,
    Waiter,
    failure_to_start,
    suppress_and_log,
)
from hmz_driver_copilot._turn import Turn

logger = logging.getLogger("hmz.driver.copilot")

_ABORT_SECONDS = 2.0
_NO_ANSWER = "Nobody can answer now. Use your own judgement, and continue."


class Cli:
    def __init__(self, process: Process, services: Services) -> None:
        self.session = ""
        self.is_saved = False
        """Whether another process could resume the session."""
        self.is_compacting = False
        """Whether a compaction is unreported. Copilot reports it with the next model request."""
        self.turn: Turn | None = None
        """The latest turn. It stays after its end, to count any late usage."""
        self.waiter = Waiter(lambda: self.rpc.lines.failure)
        self.rpc: JsonRpc = JsonRpc(
            process,
            services,
            name="copilot",
            on_notification=self._on_notification,
            on_request=self._on_request,
            on_end=lambda _: self.waiter.wake(),
            length_headers=True,
        )
        self._process = process
        self._services = services

    async def open(self, parameters: Json, source: str | None, *, fork: bool) -> None:
        """Create a session, or resume `source` or a fork of it."""
        try:
            await self.rpc.call("connect", {})
        except HarnessKilled as ending:
            raise await failure_to_start(self._process, ending) from None
        if source is None:
            self.session = (await self.rpc.call("session.create", parameters))["sessionId"]
            return
        try:
            self.session, self.is_saved = source, True
            if fork:
                self.session = (await self.call("sessions.fork"))["sessionId"]
            await self.call("session.resume", **parameters)
        except RpcError as error:
            if "session not found" in str(error).lower():
                raise SessionLost(f"copilot no longer has the session {source}") from error
            raise

    async def call(self, method: str, **params: object) -> Any:
        return await self.rpc.call(method, {"sessionId": self.session, **params})

    async def abort(self, turn: Turn) -> None:
        """Stop `turn`, once the replies that have arrived are counted."""
        await self.waiter.drain(lambda: turn.is_idle or not turn.awaiting_usage, lambda: 0)
        aborting = self._services.spawn(self._try("session.abort"))
        await asyncio.wait([aborting], timeout=_ABORT_SECONDS)

    async def _try(self, method: str, **params: object) -> None:
        with suppress_and_log(logger, method, HarnessError, EnvError):
            await self.call(method, **params)

    def _on_notification(self, method: str, params: Json) -> None:
        if method != "session.event" or self.turn is None:
            return
        self.turn.listener.alive()
        event = params.get("event") or {}
        kind, data = event.get("type", ""), event.get("data") or {}
        self.is_saved |= kind == "user.message"
        if kind in ("session.compaction_start", "session.compaction_complete"):
            self.is_compacting = kind == "session.compaction_start"
        if kind == "permission.requested" and not data.get("resolvedByHook"):
            self._services.spawn(self._answer_permission(self.turn, data))
        try:
            self.turn.receive(kind, event.get("agentId") or "", data)
        except UnreadableMessage as error:
            self.turn.status.failure = error
        self.waiter.wake()

    async def _answer_permission(self, turn: Turn, data: Json) -> None:
        with suppress_and_log(logger, "answering a permission request", HarnessError, EnvError):
            reason = await turn.refusal(data["permissionRequest"])
            await self._wait_if_stopping(turn)
            if turn.status.is_stopping:
                reason = TURN_STOPPED
            refusal = {"kind": "reject", "feedback": reason}
            result = {"kind": "approve-once"} if reason is None else refusal
            method = "session.permissions.handlePendingPermissionRequest"
            await self.call(method, requestId=data["requestId"], result=result)

    async def _on_request(self, method: str, params: Json) -> Json:
        turn = self.turn
        if method == "hooks.invoke":
            return await self._answer_hook(turn, params.get("hookType"))
        if method != "userInput.request" or turn is None:
            raise RpcError(f"hmz does not answer {method}", code=RpcError.METHOD_NOT_FOUND)
        choices = params.get("choices") or ()
        answer = await turn.listener.ask(params["question"], choices)
        await self._wait_if_stopping(turn)
        answer = _NO_ANSWER if answer is None else answer
        return {"answer": answer, "wasFreeform": answer not in choices}

    async def _answer_hook(self, turn: Turn | None, hook: object) -> Json:
        if hook == "preToolUse":
            # Every call then becomes a permission request, which unlike a hook has the call's id.
            return {"output": {"permissionDecision": "ask"}}
        if turn and hook in ("postToolUse", "postToolUseFailure"):
            await self._wait_if_stopping(turn)
            if turn.status.is_stopping:
                return {}
            # Copilot moves a running command to the background for a steer, so it waits until now.
            while turn.steers and turn.can_take_steers:
                await self._try("session.send", prompt=turn.steers.pop(0), mode="immediate")
        return {}

    async def _wait_if_stopping(self, turn: Turn) -> None:
        """If `turn` is being aborted, wait until that is done.

        Any answer before the abort would let Copilot make another model request.
        """
        if turn.status.is_stopping:
            await self.waiter.until(lambda: turn.is_idle or self.rpc.lines.failure)
