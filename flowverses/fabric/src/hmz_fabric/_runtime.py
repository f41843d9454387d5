"""Runs steps as asyncio tasks, and delivers their replies."""

import asyncio
import logging
import uuid
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from hmz.flows import Agent, BudgetExceeded, Flow, FlowCancelled, FlowNotFound, RequirementError
from hmz.plugins import run_shielded
from hmz.sdk import current_context
from hmz_fabric._messages import AgentId, DataPayload, Message, Outcome
from hmz_fabric._steps import AgentStep, FlowStep, Step, StepLike

log = logging.getLogger("hmz_fabric")


class StepNotRegistered(FlowNotFound, LookupError):
    """Raised when a step is used without having been registered with the runtime."""


# These mean that the run is over or misconfigured, so raise them instead of returning an error
# reply.
_FATAL_ERRORS = (FlowCancelled, StepNotRegistered, RequirementError)


@dataclass(frozen=True)
class _Delivery:
    task: asyncio.Task[None]
    reply: asyncio.Future[DataPayload]


class Handle:
    """A spawned step. Each message sent to it causes one call of its `run`."""

    def __init__(self, runtime: "Runtime", step: Step) -> None:
        self._runtime = runtime
        self._step = step
        self._deliveries: dict[str, _Delivery] = {}

    def _deliver(self, message: Message) -> _Delivery:
        if message.id not in self._deliveries:
            reply: asyncio.Future[DataPayload] = asyncio.get_running_loop().create_future()
            context = RunContext(self._runtime, message, reply)
            task = self._runtime._start(self._step.run(context, [message]))
            self._deliveries[message.id] = _Delivery(task, reply)
        return self._deliveries[message.id]

    async def _ask(self, message: Message, timeout: float | None) -> Outcome:
        delivery = self._deliver(message)
        task, reply = delivery.task, delivery.reply
        waiters: list[asyncio.Future[Any]] = [task, reply]
        try:
            await asyncio.wait(waiters, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        finally:
            del self._deliveries[message.id]
            timed_out = not reply.done() and task.cancel()
            if timed_out:
                await run_shielded(asyncio.wait([task]))
        error = task.exception() if task.done() and not task.cancelled() else None
        if fatal := _find_fatal_error(error):
            raise fatal
        if timed_out:
            return Outcome("timeout")
        if reply.done():
            return Outcome("replied", reply.result())
        if error is not None:
            log.warning("the step %s crashed: %s: %s", self._step.id, type(error).__name__, error)
            return Outcome("crash")
        return Outcome("cancelled" if task.cancelled() else "silent")


class RunContext:
    """Lets a step reply, and call other steps, while it handles one message."""

    def __init__(
        self, runtime: "Runtime", message: Message, reply: asyncio.Future[DataPayload]
    ) -> None:
        self._runtime = runtime
        self._message = message
        self._reply = reply

    async def spawn(self, id: AgentId | StepLike, *, boot: Message | None = None) -> Handle:
        """Return a handle to a step, for use with `ask`.

        Args:
            id: The step, or its id.
            boot: A message to deliver immediately. Passing it to `ask` later waits for its reply,
                and does not send it again.

        Raises:
            StepNotRegistered: The step is not registered.
        """
        handle = Handle(self._runtime, self._runtime._find(id))
        if boot is not None:
            handle._deliver(boot)
        return handle

    async def ask(
        self, handle: Handle, message: Message | str, *, timeout: float | None = None
    ) -> Outcome:
        """Send `message` to a step and wait for the outcome.

        If `timeout` seconds pass or this call is cancelled, the step is cancelled too.
        """
        return await handle._ask(Message.of(message), timeout)

    async def reply(self, message: Message, payload: Mapping[str, Any] | DataPayload) -> None:
        """Reply to `message` with `payload`. Only the first reply counts.

        Raises:
            ValueError: `message` is not in this step's inbox.
        """
        if message.id != self._message.id:
            raise ValueError("a step can only reply to messages in its own inbox")
        if not self._reply.done():
            self._reply.set_result(
                payload if isinstance(payload, DataPayload) else DataPayload(dict(payload))
            )


class Runtime:
    """Registers steps by id and runs them. Use it with `async with`.

    On exit it waits for submitted messages, then cancels any step that is still running. `agents`
    and `envs` are passed to each step that is a loaded flow, which uses the roles it declares.
    """

    def __init__(
        self,
        *,
        agents: Mapping[str, object] | None = None,
        envs: Mapping[str, object] | None = None,
    ) -> None:
        self._agents = agents or {}
        self._envs = envs or {}
        self._steps: dict[AgentId, Step] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._submitted: dict[str, asyncio.Task[Outcome]] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            while kind is None and self._submitted:
                await self.result(next(iter(self._submitted)))
        finally:
            for task in self._tasks:
                task.cancel()
            if self._tasks:
                await run_shielded(asyncio.wait(self._tasks))

    async def register(self, step: StepLike) -> AgentId:
        """Register a step, agent or flow, and return its id.

        Raises:
            ValueError: A different step has the same id.
        """
        adapted = self._adapt(step)
        known = self._steps.setdefault(adapted.id, adapted)
        if known is not adapted and known != adapted:
            raise ValueError(f"another step is registered as {adapted.id}: give one its own name")
        return adapted.id

    async def submit(self, id: AgentId, message: Message | str) -> str:
        """Start a step on `message` without waiting, and return an id to pass to `result`.

        Raises:
            StepNotRegistered: No step has this id.
        """
        run = uuid.uuid4().hex
        self._submitted[run] = self._start(
            Handle(self, self._find(id))._ask(Message.of(message), None)
        )
        return run

    async def result(self, run: str) -> dict[str, Any]:
        """Wait for and return the reply to a submitted message.

        Raises:
            KeyError: `run` is unknown, or its result was already taken.
        """
        return (await self._submitted.pop(run)).reply

    async def ask(self, id: AgentId | StepLike, message: Message | str) -> dict[str, Any]:
        """Run a step on `message`, and return its reply or `{"text": "", "error": kind}`.

        Raises:
            StepNotRegistered: The step, or one that it uses, is not registered.
        """
        return (await Handle(self, self._find(id))._ask(Message.of(message), None)).reply

    def _find(self, wanted: AgentId | StepLike) -> Step:
        if isinstance(wanted, Agent | Flow | AgentStep | FlowStep):
            return self._adapt(wanted)
        id = wanted if isinstance(wanted, AgentId) else wanted.id
        # Compare the steps too, because combinators with the default name share an id.
        known = self._steps.get(id)
        if known is None or (wanted is not id and known is not wanted and known != wanted):
            raise StepNotRegistered(
                f"the step {id} is not registered: `await runtime.register` it first"
            )
        return known

    def _adapt(self, step: StepLike) -> Step:
        if isinstance(step, Agent):
            return AgentStep(step)
        return FlowStep(step, self._agents, self._envs) if isinstance(step, Flow) else step

    def _start(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)
        return task

    def _on_task_done(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        # Retrieve the error, or asyncio would log it for a step whose reply nobody waits for.
        with suppress(asyncio.CancelledError):
            task.exception()


class ImplicitRuntime(Runtime):
    """The runtime for a directly awaited combinator, whose steps need no registering."""

    def _find(self, wanted: AgentId | StepLike) -> Step:
        return super()._find(wanted) if isinstance(wanted, AgentId) else self._adapt(wanted)


def _find_fatal_error(error: BaseException | None) -> BaseException | None:
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(_find_fatal_error, error.exceptions)), None)
    if isinstance(error, BudgetExceeded):
        return error if _is_budget_spent() else None
    return error if isinstance(error, _FATAL_ERRORS) else None


def _is_budget_spent() -> bool:
    """Return True if the enclosing flow is out of budget, and not just one of its steps."""
    ctx = current_context()
    if ctx is None:
        return True
    usage, budget = ctx.usage, ctx.budget
    return (
        usage.cost >= budget.limit("cost")
        or usage.output_tokens >= budget.limit("output_tokens")
        or usage.duration.total_seconds() >= budget.limit("duration")
    )
