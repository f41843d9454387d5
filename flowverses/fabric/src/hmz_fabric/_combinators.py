"""Combinators: steps that run other steps in sequence, in parallel or on a condition."""

import asyncio
import inspect
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from hmz.plugins import run_shielded
from hmz_fabric._messages import AgentId, DataPayload, Message
from hmz_fabric._runtime import ImplicitRuntime, RunContext, log
from hmz_fabric._steps import StepLike

_MERGES: dict[str, Callable[[list[str]], str]] = {
    "concat": "\n\n".join,
    # On a tie, `most_common` returns the text that came first.
    "vote": lambda texts: Counter(texts).most_common(1)[0][0],
}


async def _call_maybe_async(function: Callable[[Any], object], argument: object) -> object:
    answer = function(argument)
    return await answer if inspect.isawaitable(answer) else answer


class _Combinator(ABC):
    name: str
    step_timeout: float | None

    @property
    def id(self) -> AgentId:
        return AgentId(type="flow", key=self.name)

    async def run(self, ctx: RunContext, inbox: list[Message]) -> None:
        """Run the combinator on each message in `inbox`, and reply with the result."""
        for message in inbox:
            await ctx.reply(message, await self._answer(ctx, message.text))

    async def __call__(
        self,
        task: str,
        *,
        agents: Mapping[str, object] | None = None,
        envs: Mapping[str, object] | None = None,
    ) -> dict[str, Any]:
        """Run the combinator on `task` and return its reply. Its steps need no registering.

        `agents` and `envs` are passed to steps that are loaded flows, as in `Runtime`.
        """
        async with ImplicitRuntime(agents=agents, envs=envs) as runtime:
            return await runtime.ask(self, task)

    @abstractmethod
    async def _answer(self, ctx: RunContext, text: str) -> dict[str, Any]: ...

    async def _ask(self, ctx: RunContext, step: StepLike, text: str) -> dict[str, Any]:
        message = Message(DataPayload({"text": text}), sender=self.id)
        reply = (await ctx.ask(await ctx.spawn(step), message, timeout=self.step_timeout)).reply
        if error := reply.get("error"):
            return {"text": "", "error": error}
        return reply | {"text": str(reply.get("text", ""))}


@dataclass
class SequentialFlow(_Combinator):
    """Run `steps` in order, giving each the input plus all earlier replies.

    The first step that fails or exceeds `step_timeout` seconds ends the sequence, and its error is
    the reply.

    Raises:
        ValueError: `steps` is empty.
    """

    steps: Sequence[StepLike]
    name: str = "sequential_flow"
    description: str = ""
    step_timeout: float | None = 300.0

    def __post_init__(self) -> None:
        if not self.steps:
            raise ValueError(f"{self.name} needs at least one step")

    async def _answer(self, ctx: RunContext, text: str) -> dict[str, Any]:
        for step in self.steps:
            reply = await self._ask(ctx, step, text)
            if reply.get("error"):
                return reply
            text = "\n\n".join(filter(None, (text, reply["text"])))
        return {"text": text}


@dataclass
class ParallelFlow(_Combinator):
    """Run all `branches` on the input concurrently, and merge their replies.

    `merge` is "concat", "vote" (the most common reply) or a function of the list of replies. A
    branch that fails or exceeds `step_timeout` seconds contributes `""`.

    Raises:
        ValueError: `branches` is empty, or `merge` is none of those.
    """

    branches: Sequence[StepLike]
    merge: Literal["concat", "vote"] | Callable[[list[str]], str] = "concat"
    name: str = "parallel_flow"
    description: str = ""
    step_timeout: float | None = 300.0

    def __post_init__(self) -> None:
        if not self.branches:
            raise ValueError(f"{self.name} needs at least one branch")
        if not callable(self.merge) and self.merge not in _MERGES:
            raise ValueError(f'merge is "concat", "vote" or a function, not {self.merge!r}')

    async def _answer(self, ctx: RunContext, text: str) -> dict[str, Any]:
        tasks = [asyncio.create_task(self._ask(ctx, branch, text)) for branch in self.branches]
        try:
            replies = await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            await run_shielded(asyncio.wait(tasks))
        merge = self.merge if callable(self.merge) else _MERGES[self.merge]
        return {"text": await _call_maybe_async(merge, [reply["text"] for reply in replies])}


@dataclass
class ConditionalFlow(_Combinator):
    """Send the input to `if_true` or `if_false`, depending on `predicate(input)`.

    A predicate that raises is logged as a warning and counts as false.
    """

    predicate: Callable[[str], bool]
    if_true: StepLike
    if_false: StepLike
    name: str = "conditional_flow"
    description: str = ""
    step_timeout: float | None = 300.0

    async def _answer(self, ctx: RunContext, text: str) -> dict[str, Any]:
        try:
            condition = bool(await _call_maybe_async(self.predicate, text))
        except Exception as error:
            log.warning("the predicate of %s raised %r, so it takes if_false", self.name, error)
            condition = False
        return await self._ask(ctx, self.if_true if condition else self.if_false, text)
