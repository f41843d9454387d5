"""A recorded run on the screen, which may be live in another process."""

from contextlib import ExitStack
from dataclasses import dataclass

from pydantic import BaseModel

from hmz.flows import FlowException, InputError
from hmz.plugins import Question, events
from hmz.sdk import Hmz, RunSummary
from hmz_tui._run_thread import PendingQuestion
from hmz_tui._schema_model import model_of
from hmz_tui._scrollback import Scrollback
from hmz_tui._threads import background_loop
from hmz_tui._view import RunView


@dataclass(eq=False)
class WatchedQuestion(PendingQuestion):
    """Its `reply` only shows that the question has closed. `WatchedRun.answer` answers it."""

    number: int = 0


class WatchedRun:
    """Follows a run's record into `view`, from when it is created until `close`."""

    def __init__(self, hmz: Hmz, summary: RunSummary) -> None:
        self.summary = summary
        self.view = RunView(Scrollback())
        self.is_stopping = False
        self._history = hmz.runs
        self._control = hmz.control(summary.id)
        self._questions: dict[int, WatchedQuestion] = {}
        self._stack = ExitStack()
        self._stack.enter_context(background_loop(self._follow()))

    @property
    def is_running(self) -> bool:
        return self.summary.status == "running"

    @property
    def pending(self) -> WatchedQuestion | None:
        return next(iter(self._questions.copy().values()), None)

    async def steer(self, session: int, text: str) -> None:
        await self._control.steer(text, session)

    async def answer(self, question: WatchedQuestion, answer: str | BaseModel) -> None:
        if isinstance(answer, BaseModel):
            answer = answer.model_dump_json(by_alias=True, exclude_unset=True)
        await self._control.answer(answer, question.number)

    async def stop(self) -> None:
        if not await self._control.stop():
            raise InputError(f"It is cleaning up. `hmz runs stop {self.summary.id}` kills it.")
        self.is_stopping = True

    def close(self) -> None:
        self._stack.close()

    async def _follow(self) -> None:
        write = self.view.scrollback.write
        try:
            async for _, event in self._control.follow():
                self.view.add(event)
                self._track_questions(event)
            summary = self._history.get(self.summary.id)
            if summary.status == "stopped":
                write(f"  {summary.error}", "dim")
            elif summary.error or summary.status == "crashed":
                write(f"! {summary.error or 'Its process was killed.'}", "red")
            self.summary = summary
        except (FlowException, OSError) as error:
            write(f"! {error}", "red")
        self._close_questions(*self._questions)
        self.view.end()

    def _track_questions(self, event: events.Event) -> None:
        match event:
            case events.Asked():
                question = Question(
                    prompt=event.prompt,
                    role=event.role,
                    options=tuple(event.options),
                    output_schema=model_of(event.schema) if event.schema else None,
                )
                self._questions[event.question] = WatchedQuestion(question, number=event.question)
            case events.QuestionClosed() if event.question in self._questions:
                self._close_questions(event.question)
            case events.RunStarted():
                self._close_questions(*self._questions)

    def _close_questions(self, *numbers: int) -> None:
        for number in numbers:
            self._questions.pop(number).answer(None)
