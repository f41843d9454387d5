"""Running a flow on its own thread and event loop, and passing its questions to the UI.

A flow that blocks its loop therefore does not delay typing.
"""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field

from pydantic import BaseModel

from hmz.flows import InputError, RecordError, SessionError
from hmz.plugins import Question, events
from hmz.sdk import Run
from hmz.sdk.display import error_message, flow_traceback
from hmz_tui._threads import start_thread
from hmz_tui._view import CHAT, RunView


@dataclass(eq=False)
class PendingQuestion:
    """A question from the run, and the future that receives its answer."""

    question: Question
    reply: Future[str | BaseModel | None] = field(default_factory=Future)
    draft: Mapping[str, str] = field(default_factory=dict)
    """What its form last held, in case the run refuses that answer."""

    def answer(self, answer: str | BaseModel | None) -> None:
        # The run may have withdrawn the question a moment ago.
        with suppress(InvalidStateError):
            self.reply.set_result(answer)


class PromptPerson:
    """Queues questions from the run's thread, for the UI thread to answer, oldest first."""

    def __init__(self) -> None:
        self.away = False
        self._waiting: list[PendingQuestion] = []

    @property
    def pending(self) -> PendingQuestion | None:
        return next((one for one in self._waiting.copy() if not one.reply.done()), None)

    async def ask(self, question: Question) -> str | BaseModel | None:
        pending = PendingQuestion(question)
        self._waiting.append(pending)
        try:
            return None if self.away else await asyncio.wrap_future(pending.reply)
        finally:
            self._waiting.remove(pending)

    def go_away(self) -> None:
        """Give the waiting questions their defaults, and later ones too."""
        self.away = True
        for pending in self._waiting.copy():
            pending.answer(None)


class RunThread:
    """Starts the run when created. `view` first gets `past_events`, the record of a resumed run."""

    def __init__(
        self,
        make_run: Callable[..., Run],
        view: RunView,
        person: PromptPerson,
        past_events: Iterable[events.Event] = (),
    ) -> None:
        self.view = view
        self.is_stopping = False
        self.can_continue = False
        """Whether this is a chat that the user interrupted, and can resume by typing."""
        self.run = make_run(person=person, observers=[self._observe], echo_prints=False, chdir=True)
        self._person = person
        self._loop: asyncio.AbstractEventLoop | None = None
        self.ended = start_thread(lambda: self._run_to_end(past_events))

    @property
    def is_chat(self) -> bool:
        return self.view.started is not None and self.view.started.name == CHAT

    @property
    def is_idle_chat(self) -> bool:
        """Whether this is a chat that is waiting for its next message."""
        pending = self._person.pending
        return self.is_chat and pending is not None and not pending.question.prompt

    @property
    def can_detach(self) -> bool:
        """Whether quitting should offer to detach the run."""
        return not (self.is_idle_chat or self.is_stopping)

    def stop(self) -> None:
        if not self.is_stopping:
            # Not while away: such a chat would resume by sending the interrupted message again.
            self.can_continue = self.is_chat and self.view.is_resumable and not self._person.away
        self.is_stopping = True
        self.run.stop()

    async def steer(self, session: int, text: str) -> None:
        if self._loop is None or self._loop.is_closed():
            raise SessionError("there is no turn to steer")
        steering = asyncio.run_coroutine_threadsafe(self.run.steer(session, text), self._loop)
        await asyncio.wrap_future(steering)

    async def detach(self) -> None:
        """Prepare the run to go on without the prompt. Raises `FlowException` if it cannot."""

        async def on_its_loop() -> None:
            self.run.detach()

        if self._loop is None or self._loop.is_closed():
            raise InputError("The run is starting or ending: try again in a moment.")
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(on_its_loop(), self._loop))

    def _observe(self, event: events.Event) -> None:
        self._loop = asyncio.get_running_loop()
        self.view.add(event)

    def _run_to_end(self, past_events: Iterable[events.Event]) -> None:
        # If the record is damaged, resuming it reports that.
        with suppress(RecordError):
            for event in past_events:
                self.view.add(event)
        self.view.end()
        try:
            self.run.run()
        except BaseException as error:
            # Drop this frame from the traceback: it is not the flow's.
            self._show_error(
                error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)
            )
        finally:
            for notice in self.run.late_notices:
                self.view.scrollback.write(f"! {notice}", "yellow")
            self.view.end()

    def _show_error(self, error: BaseException) -> None:
        status = self.run.status
        if status is None or (line := error_message(self.run)) is None:
            self.view.scrollback.write(flow_traceback(error), "red")
        elif status != "stopped":
            self.view.scrollback.write(f"! {line}", "yellow" if status == "spent" else "red")
