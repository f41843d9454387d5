"""A run on a thread and an event loop of its own, and the person that it asks."""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field

from pydantic import BaseModel

from hmz.flows import RecordError, SessionError
from hmz.plugins import Question, events
from hmz.sdk import Run
from hmz.sdk.display import error_message, flow_traceback
from hmz_tui._threads import on_a_thread
from hmz_tui._view import CHAT, RunView


@dataclass(eq=False)
class Asked:
    question: Question
    reply: Future[str | BaseModel | None] = field(default_factory=Future)

    def answer(self, answer: str | BaseModel | None) -> None:
        # The run may have withdrawn the question a moment ago.
        with suppress(InvalidStateError):
            self.reply.set_result(answer)


class PromptPerson:
    """Asked on a run's thread, and answered on the screen's, oldest question first."""

    def __init__(self) -> None:
        self.away = False
        self._waiting: list[Asked] = []

    @property
    def asked(self) -> Asked | None:
        return next((one for one in self._waiting.copy() if not one.reply.done()), None)

    async def ask(self, question: Question) -> str | BaseModel | None:
        asked = Asked(question)
        self._waiting.append(asked)
        try:
            return None if self.away else await asyncio.wrap_future(asked.reply)
        finally:
            self._waiting.remove(asked)

    def leave(self) -> None:
        self.away = True
        for asked in self._waiting.copy():
            asked.answer(None)


class Running:
    """Starts at once. `past` is what a resumed run has done already, for `view` to show first."""

    def __init__(
        self,
        make: Callable[..., Run],
        view: RunView,
        person: PromptPerson,
        past: Iterable[events.Event] = (),
    ) -> None:
        self.view = view
        self.is_stopping = False
        self.can_go_on = False
        """Whether this is a chat that the person stopped, and may carry on by typing."""
        self.run = make(person=person, observers=[self._observe], echo_prints=False, chdir=True)
        self._person = person
        self._loop: asyncio.AbstractEventLoop | None = None
        self.ended = on_a_thread(lambda: self._perform(past))

    @property
    def is_chat(self) -> bool:
        return self.view.started is not None and self.view.started.name == CHAT

    @property
    def is_idle_chat(self) -> bool:
        """Whether this is a chat that only waits for its next message."""
        asked = self._person.asked
        return self.is_chat and asked is not None and not asked.question.prompt

    def stop(self) -> None:
        if not self.is_stopping:
            # With nobody there, a chat keeps the stopped message to send again.
            self.can_go_on = self.is_chat and self.view.is_resumable and not self._person.away
        self.is_stopping = True
        self.run.stop()

    async def steer(self, session: int, text: str) -> None:
        if self._loop is None or self._loop.is_closed():
            raise SessionError("there is no turn to steer")
        steering = asyncio.run_coroutine_threadsafe(self.run.steer(session, text), self._loop)
        await asyncio.wrap_future(steering)

    def _observe(self, event: events.Event) -> None:
        self._loop = asyncio.get_running_loop()
        self.view.add(event)

    def _perform(self, past: Iterable[events.Event]) -> None:
        # Resuming reports a damaged record itself.
        with suppress(RecordError):
            for event in past:
                self.view.add(event)
        self.view.end()
        try:
            self.run.run()
        except BaseException as error:
            # This frame is no part of the flow.
            self._explain(error.with_traceback(error.__traceback__ and error.__traceback__.tb_next))
        finally:
            self.view.end()

    def _explain(self, error: BaseException) -> None:
        status = self.run.status
        if status is None or (line := error_message(self.run)) is None:
            self.view.scrollback.write(flow_traceback(error), "red")
        elif status != "stopped":
            self.view.scrollback.write(f"! {line}", "yellow" if status == "spent" else "red")
