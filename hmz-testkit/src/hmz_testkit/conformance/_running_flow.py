"""Run a real flow for the length of a `with` block, and hand its agents and envs to the test."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, NoReturn, TypedDict, TypeVar

import pytest

from hmz.flows import Budget, Flow, FlowContext, FlowException, FlowParams, flow
from hmz.sdk import Run

_Value = TypeVar("_Value")

DEADLINE = Budget(duration=240, graceful=False)  # type: ignore[arg-type]
"""The default budget of a test's run, so that a hang becomes a failure."""


def skip_undeclared(capability: str) -> NoReturn:
    """Skip a test of a capability that the plugin does not declare."""
    pytest.skip(f"Not declared: {capability}")


def declared(value: _Value | None, capability: str) -> _Value:
    """Return `value`, or skip the test if it is None or False."""
    return value or skip_undeclared(capability)


@dataclass(frozen=True)
class RunningFlow:
    """A run in progress, and the arguments that its flow was called with."""

    run: Run
    ctx: FlowContext
    agents: Mapping[str, Any]
    envs: Mapping[str, Any]


@asynccontextmanager
async def running_flow(
    start: Callable[[Flow[None]], Run], agents: Mapping[str, type], envs: Mapping[str, type]
) -> AsyncIterator[RunningFlow]:
    """Start a flow with these roles. Leaving the block ends the run, and raises its error."""
    started: asyncio.Future[RunningFlow] = asyncio.get_running_loop().create_future()
    block_exited = asyncio.Event()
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
        started.set_result(RunningFlow(run, ctx, agents, envs))
        await block_exited.wait()

    run = start(conformance)
    run_task = asyncio.ensure_future(run)
    try:
        await asyncio.wait([started, run_task], return_when=asyncio.FIRST_COMPLETED)
        if not started.done():
            await run_task
        yield started.result()
    except BaseException:
        run.stop()
        with suppress(FlowException):
            await run_task
        raise
    block_exited.set()
    await run_task
