"""Steps made of steps."""

import asyncio
import inspect
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from hmz.plugins import run_shielded
from hmz_fabric._messages import AgentId, DataPayload, Message
from hmz_fabric._runtime import OpenRuntime, RunContext, log
from hmz_fabric._steps import StepLike

_MERGES: dict[str, Callable[[list[str]], str]] = {
    "concat": "\n\n".join,
    # Of equal counts, `most_common` gives the one that it met first.
    "vote": lambda texts: Counter(texts).most_common(1)[0][0],
}


async def _called(function: Callable[[Any], object], argument: object) -> object:
    answer = function(argument)
    return await answer if inspect.isawaitable(answer) else answer


class _Combinator(ABC):
    name: str
    step_timeout: float | None

    @property
    def id(self) -> AgentId:
        return AgentId(type="flow", key=self.name)

    async def run(self, ctx: RunContext, inbox: list[Message]) -> None:
        for message in inbox:
            await ctx.reply(message, await self._answer(ctx, message.text))

    async def __call__(
        self,
        task: str,
        *,
        agents: Mapping[str, object] | None = None,
        envs: Mapping[str, object] | None = None,
    ) -> dict[str, Any]:
        """The reply to `task`, with nothing to register. `agents` and `envs` are as `Runtime`'s."""
        async with OpenRuntime(agents=agents, envs=envs) as runtime:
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
    """Each step is given the input and all that was said since. The first failure is the reply."""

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
    """Every branch is given the input at once. One that fails says `""` to the merge."""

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
        asking = [asyncio.create_task(self._ask(ctx, branch, text)) for branch in self.branches]
        try:
            replies = await asyncio.gather(*asking)
        finally:
            for task in asking:
                task.cancel()
            await run_shielded(asyncio.wait(asking))
        merge = self.merge if callable(self.merge) else _MERGES[self.merge]
        return {"text": await _called(merge, [reply["text"] for reply in replies])}


@dataclass
class ConditionalFlow(_Combinator):
    """The input goes to one of two steps. A predicate that raises counts as false."""

    predicate: Callable[[str], bool]
    if_true: StepLike
    if_false: StepLike
    name: str = "conditional_flow"
    description: str = ""
    step_timeout: float | None = 300.0

    async def _answer(self, ctx: RunContext, text: str) -> dict[str, Any]:
        try:
            holds = bool(await _called(self.predicate, text))
        except Exception as error:
            log.warning("the predicate of %s raised %r, so it takes if_false", self.name, error)
            holds = False
        return await self._ask(ctx, self.if_true if holds else self.if_false, text)
