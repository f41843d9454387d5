"""The control interface of a run: both ends of what goes over its socket."""

from collections.abc import AsyncIterator
from typing import Any

from hmz.engine import Engine
from hmz.flows import InputError
from hmz.plugins.events import Event
from hmz.records import History, PidFile, check_running, follow_record, send_request
from hmz.runs._questions import Questions
from hmz.runs._steering import steer


class RunControl:
    """Follows, steers, answers and stops a run, from any process or thread. See `Hmz.control`.

    All but `follow` raise `InputError` if the run is not running, or if the caller is an agent.

    Attributes:
        id: The run's id.
    """

    def __init__(self, history: History, run: str) -> None:
        self.id = history.get(run).id
        self._history = history

    def follow(self, after: int = 0) -> AsyncIterator[tuple[int, Event]]:
        """Yield each event past number `after`, with its number, until the run ends.

        The numbers are those of the record's lines, so they never change. `StateWritten` and
        `Saying` are left out.
        """
        return follow_record(self._history.path(self.id), after=after)

    async def steer(self, text: str, session: int | None = None) -> int:
        """Send `text` into a session's turn, by default the only one. Return the session's number.

        Raises:
            InputError: There is no such turn, or its CLI cannot be steered.
        """
        if not text.strip():
            raise InputError("the text is empty: say what the agent should do")
        return await self._request("steer", text, session)

    async def answer(self, text: str, question: int | None = None) -> int:
        """Answer a question, by default the only one that waits. Return the question's number.

        `text` is JSON if the question has a schema, and may be the number of one of its options.

        Raises:
            InputError: The question was answered already, or `text` does not fit its schema.
        """
        return await self._request("answer", text, question)

    async def stop(self) -> bool:
        """Ask the run to stop, without waiting. Return False if it was asked before.

        Unlike `History.stop`, this never ends a run that is cleaning up.
        """
        is_running = self._history.get(self.id).status == "running"
        if is_running and PidFile(self._history.path(self.id)).is_stop_requested:
            return False
        # Not over the socket, which is not served while a flow blocks the event loop.
        self._history.stop(self.id)
        return True

    async def _request(self, action: str, text: str, number: int | None) -> int:
        check_running(self._history.get(self.id))
        request = {"action": action, "text": text, "number": number}
        return int((await send_request(self._history.path(self.id), request))["number"])


async def handle_request(
    request: dict[str, Any], engine: Engine | None, questions: Questions
) -> dict[str, Any]:
    """Carry out, inside the run, what a `RunControl` has sent."""
    match request:
        case {"action": "steer", "text": str(text), "number": int() | None as session}:
            return {"number": await steer(engine, session, text, queued=True)}
        case {"action": "answer", "text": str(text), "number": int() | None as question}:
            return {"number": questions.answer(text, question)}
    raise InputError("the run does not know this request: it may be an older hmz's")
