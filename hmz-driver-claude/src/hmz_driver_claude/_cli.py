"""One Claude Code process: frames and control requests in both directions, and its spend."""

import itertools
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from hmz.flows.errors import FlowException, HarnessKilled
from hmz.plugins import Json, JsonLines, Process, Services, Spend, failure_to_start
from hmz_driver_claude._usage import Meter

# Under a subscription the CLI also looks up the plan's limits: `detached` lets later lines pass.
_GET_USAGE = {"subtype": "get_usage", "skip_behaviors": True, "detached": True}
_BASELINE = "baseline"
_EXIT_SECONDS = 1.0


class Reader(Protocol):
    """Whoever hears a process now. No method may block."""

    def read(self, frame: Json) -> None: ...

    def spent(self, spend: Spend) -> None: ...

    def wake(self) -> None:
        """The process has ended."""


class Cli:
    """A process, from before its first frame. `reader` must be set before the next `await`."""

    reader: Reader

    def __init__(
        self, process: Process, services: Services, on_history: Callable[[str], None]
    ) -> None:
        self.meter = Meter()
        self.lines = JsonLines(
            process,
            services,
            name="claude",
            on_message=self._receive,
            on_end=lambda _: self.reader.wake(),
        )
        self._process = process
        self._on_history = on_history
        self._ids = itertools.count(1)
        self._unsettled: set[str] = set()
        self._running = False
        self._heard = False
        self._metered = True

    @property
    def idle(self) -> bool:
        """Whether every prompt has been dealt with, and nothing is under way."""
        return not (self._running or self._unsettled)

    def initialize(self, options: Json, *, resumed: bool) -> None:
        """Send the opening requests. A prompt may follow at once, as lines are taken in order."""
        self.tell({"subtype": "initialize", **options})
        if resumed:
            # It may or may not inherit the totals of earlier processes, which have been billed.
            self._metered = False
            self.lines.send(_control(_BASELINE, {**_GET_USAGE, "detached": False}))

    def say(self, text: str, *, is_command: bool = False) -> None:
        id = str(uuid.uuid4())
        frame: Json = {"type": "user", "uuid": id, "message": {"role": "user", "content": text}}
        if not is_command and text.lstrip().startswith("/"):
            frame["text_not_typed"] = True
        self._unsettled.add(id)
        self.lines.send(frame)

    def tell(self, request: Json) -> None:
        """Send a control request without waiting for its reply."""
        self.lines.send(_control(str(next(self._ids)), request))

    def interrupt(self) -> None:
        self.tell({"subtype": "interrupt", "cancel_queued": True})

    def reply(self, request_id: str, response: Json | None) -> None:
        """Answer one of the CLI's requests; None for one that is not served."""
        outcome: Json = {"subtype": "success", "response": response}
        if response is None:
            outcome = {"subtype": "error", "error": "hmz does not serve this request"}
        outcome["request_id"] = request_id
        self.lines.send({"type": "control_response", "response": outcome})

    async def report_usage(self) -> None:
        """Return once all that was spent so far has gone to the reader, or the process is dead."""
        id = str(next(self._ids))
        with suppress(FlowException):
            await self.lines.request(id, _control(id, _GET_USAGE))

    async def check(self) -> None:
        """Raise why the process ended, if it has."""
        failure = self.lines.failure
        if isinstance(failure, HarnessKilled) and not self._heard:
            raise await failure_to_start(self._process, failure)
        if failure is not None:
            raise failure

    async def aclose(self) -> None:
        if not self.idle:
            self.interrupt()
        await self.lines.aclose(_EXIT_SECONDS)

    def _receive(self, frame: Json) -> None:
        self._heard = True
        match frame:
            case {"type": "control_response", "response": {"request_id": id} as reply}:
                if session := (reply.get("response") or {}).get("session"):
                    self._bill(session.get("model_usage") or {})
                self._metered |= id == _BASELINE
                self.lines.settle(id, reply)
            case {"type": "result", "modelUsage": dict(totals)}:
                self._bill(totals)
            case {"type": "system", "subtype": "session_state_changed", "state": state}:
                self._running = state != "idle"
            case {"type": "command_lifecycle", "command_uuid": id, "state": state}:
                if state not in ("queued", "started"):
                    self._unsettled.discard(id)
            case {"type": "assistant" | "user", "session_id": session} if not frame.get("error"):
                self._on_history(session)
        self.reader.read(frame)

    def _bill(self, totals: Json) -> None:
        for spend in self.meter.advance(totals):
            if self._metered:
                self.reader.spent(spend)


def _control(id: str, request: Json) -> Json:
    return {"type": "control_request", "request_id": id, "request": request}
