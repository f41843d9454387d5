"""One turn as the CLI tells it: its updates made into reports, and its requests answered."""

import asyncio
import time

from hmz.flows.errors import HarnessDropped, HarnessThrottled, HarnessUnrecoverable
from hmz.plugins import Answer, Json, Services, TurnListener, one_line
from hmz_driver_acp._profile import Profile
from hmz_driver_acp._tools import Tools

STOPPED = "The turn was stopped."
CANCELLED: Json = {"outcome": {"outcome": "cancelled"}}


class Turn:
    """It may take several prompts, as a rejection ends one and carries no reason."""

    def __init__(self, profile: Profile, listener: TurnListener, services: Services) -> None:
        self.listener = listener
        self.tools = Tools(listener, services)
        self.is_over = False
        self.status: int | None = None
        """The HTTP status of the provider's failure, where the CLI tells it apart."""
        self.limit: asyncio.Future[HarnessThrottled] = asyncio.get_running_loop().create_future()
        """Set when the CLI begins a wait so long that the engine should decide on it."""
        self._profile = profile
        self._pieces: list[str] = []
        self._message_id: str | None = None
        self._last_said = ""
        self._used_tools = False
        self._untold: list[str] = []

    @property
    def has_replies(self) -> bool:
        return bool(self._used_tools or self._last_said)

    def hear(self, method: str, params: Json) -> None:
        match method, params:
            case "session/update", {"update": dict(update)}:
                self._update(update)
            case "_hmz/failed", _:
                self.status = params.get("status")
            case "_hmz/retrying", {"message": why}:
                self.listener.notice(f"{self._profile.name} is trying again: {why}")
            case "_hmz/limited", {"message": why, "seconds": seconds} if not self.limit.done():
                message = f"{self._profile.name}: {one_line(why)}"
                self.limit.set_result(HarnessThrottled(message, resets_at=time.time() + seconds))
            case "_hmz/restarted", _:
                self._pieces.clear()

    async def permit(self, request: Json) -> Json:
        """The answer to `session/request_permission`."""
        call, refusal = await self.tools.judge(request.get("toolCall") or {})
        if self.is_over:
            return CANCELLED
        if refusal is not None:
            self._untold.append(f"Your {call.name} call was refused, and did not run: {refusal}")
        # Never `reject_always`, and `allow_always` last: a CLI writes those into its settings.
        for kind in ("allow_once", "allow_always") if refusal is None else ("reject_once",):
            for option in request.get("options") or ():
                if option.get("kind") == kind:
                    return {"outcome": {"outcome": "selected", "optionId": option["optionId"]}}
        return CANCELLED

    def next_prompt(self) -> str | None:
        """The reasons for the rejections since the last prompt, if there were any."""
        if not self._untold:
            return None
        self.end_message()
        reasons, self._untold = self._untold, []
        return "\n".join([*reasons, "Carry on with your task."])

    def answer(self, stop_reason: object) -> Answer:
        cli, text = self._profile.name, self.end_message()
        if stop_reason == "cancelled":
            raise HarnessDropped(f"{cli} gave the turn up unasked")
        if stop_reason == "refusal":
            raise HarnessUnrecoverable(f"{cli}: the model refused to go on")
        if stop_reason != "end_turn":
            if not text:
                raise HarnessUnrecoverable(f"{cli} stopped with no answer: {stop_reason}")
            self.listener.notice(f"{cli} cut its answer short: {stop_reason}", "warning")
        if not text and not (self._used_tools and self._profile.reports_failures):
            raise HarnessDropped(
                f"{cli} ended the turn with no answer: its provider may be failing"
            )
        return Answer(self._last_said)

    def end_message(self) -> str:
        """Report the message that has been streaming, and give it."""
        text = "".join(self._pieces)
        self._pieces.clear()
        if not text.strip():
            return ""
        self._last_said = text
        self.listener.said(text)
        return text

    def _update(self, update: Json) -> None:
        meta = update.get("_meta") or {}
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}}:
                # Qwen marks a subagent's words, and its own remarks.
                if (
                    text
                    and not meta.get("parentToolCallId")
                    and not meta.get("qwenDiscreteMessage")
                ):
                    self._say(text, update.get("messageId"))
            case {"sessionUpdate": "tool_call" | "tool_call_update" as kind}:
                if kind == "tool_call":
                    self.end_message()
                self._used_tools = True
                self.tools.update(update)

    def _say(self, text: str, message_id: str | None) -> None:
        if message_id != self._message_id:
            self.end_message()
            self._message_id = message_id
        self._pieces.append(text)
        self.listener.saying(text)
