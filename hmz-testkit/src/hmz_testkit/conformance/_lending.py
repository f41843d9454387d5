"""A real flow that lends its roles to the test, and lasts for as long as a `with` block."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, NoReturn, TypedDict

import pytest

from hmz.flows import Budget, Flow, FlowContext, FlowException, FlowParams, flow
from hmz.sdk import Run

DEADLINE = Budget(duration=240, graceful=False)  # type: ignore[arg-type]
"""Turns a hang into a failure."""


def pass_over(what: str) -> NoReturn:
    """Skip a test of something that the plugin does not claim."""
    pytest.skip(f"Not declared: {what}")


@dataclass(frozen=True)
class Loan:
    run: Run
    ctx: FlowContext
    agents: Mapping[str, Any]
    envs: Mapping[str, Any]


@asynccontextmanager
async def lend(
    start: Callable[[Flow[None]], Run], agents: Mapping[str, type], envs: Mapping[str, type]
) -> AsyncIterator[Loan]:
    """Leaving the block ends the run, and raises what that raised."""
    lent: asyncio.Future[Loan] = asyncio.get_running_loop().create_future()
    given_back = asyncio.Event()
    collection: Any = TypedDict

    @flow(
        agents=collection("Agents", agents),
        envs=collection("Envs", envs),
        params=FlowParams,
        resumable=True,
    )
    async def conformance(
        task: str, *, agents: Any, envs: Any, params: FlowParams, ctx: FlowContext
    ) -> None:
        lent.set_result(Loan(run, ctx, agents, envs))
        await given_back.wait()

    run = start(conformance)
    running = asyncio.ensure_future(run)
    try:
        await asyncio.wait([lent, running], return_when=asyncio.FIRST_COMPLETED)
        if not lent.done():
            await running
        yield lent.result()
    except BaseException:
        run.stop()
        with suppress(FlowException):
            await running
        raise
    given_back.set()
    await running
