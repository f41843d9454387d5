import asyncio
import subprocess
import threading
import time
from contextlib import suppress
from typing import NamedTuple

import pytest

from hmz.agents import AgentBase
from hmz.flows import (
    Budget,
    ClaudeCodeAgent,
    CostExceeded,
    DurationExceeded,
    HarnessThrottled,
    UnsupportedOperation,
    flow,
    load,
)
from hmz.runner import drives
from hmz.sdk import fakes

TWICE = '''"""Do it, then check it."""
{imports}
from hmz.flows import flow

@flow
def run(agents: {annotation}, task: str) -> None:
    session = agents[0].new()
    print(session(task), session("[[recall:]]"))
'''
IMPORTED = "from hmz.agents import AgentBase"
UNIMPORTED = f"from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    {IMPORTED}"
UNREADABLE = (
    "the flow's agents cannot be read here (name 'AgentBase' is not defined) -- import what the "
    "annotation names at runtime, so the count it states can be checked"
)


@pytest.fixture
def write_twice(project):
    def write_twice(imports=IMPORTED, annotation="tuple[AgentBase]"):
        (folder := project / ".humanize/flows/twice").mkdir(parents=True)
        (folder / "__init__.py").write_text(TWICE.format(imports=imports, annotation=annotation))

    return write_twice


def test_it_runs_is_listed_and_counts_its_agents(hmz, write_twice):
    write_twice()
    status, stdout, _ = hmz("exec", "-f", "twice", "-a", "fake", "[[remember: word]]")
    assert (status, "\nok word\n" in stdout) == (0, True)
    assert "Do it, then check it." in hmz("flows")[1]
    assert drives("twice") == ("agent",)
    assert hmz("exec", "-f", "twice", "-a", "claude/opus:max", "-a", "codex/gpt:high", "x") == (
        2,
        "",
        "hmz exec: error: twice: the flow drives 1 agents, 2 given\n",
    )


@pytest.mark.parametrize(
    ("imports", "annotation", "said"),
    [
        (UNIMPORTED, "tuple[AgentBase]", UNREADABLE),
        (f"from __future__ import annotations\n{UNIMPORTED}", "tuple[AgentBase]", UNREADABLE),
        (IMPORTED, "tuple[AgentBase, ...]", "the flow does not say how many"),
        (IMPORTED, "list[AgentBase]", "the flow does not say how many"),
    ],
)
def test_a_count_that_cannot_be_read_is_refused(hmz, write_twice, imports, annotation, said):
    write_twice(imports, annotation)
    status, _, stderr = hmz("exec", "-f", "twice", "-a", "fake", "x")
    assert status == 2
    assert stderr.startswith(f"hmz exec: error: twice: {said}")


async def test_a_named_tuple_names_the_roles_and_a_bare_call_is_a_session_of_its_own():
    class Pair(NamedTuple):
        maker: AgentBase
        checker: AgentBase

    @flow
    def pair(agents: Pair, task: str):
        return agents.maker(task), agents.maker("/goal it"), agents.checker(task)

    maker = fakes.FakeAgentDriver(reply="made")
    assert await fakes.run_fake(pair, "x", agents={"maker": maker}) == ("made", "made", "ok")
    assert len(maker.sessions) == 2


async def test_suppress_catches_a_failed_turn_and_nothing_else():
    @flow
    def looping(agents: tuple[AgentBase], task: str):
        (agent,) = agents
        with pytest.raises(subprocess.CalledProcessError, match="slow down") as raised:
            agent(task)
        assert isinstance(raised.value, HarnessThrottled)
        assert agent(task, suppress=True) == ""
        with pytest.raises(UnsupportedOperation, match="grok has no /goal"):
            agent("/goal it", suppress=True)
        while True:
            agent(task, suppress=True)

    agent = fakes.FakeAgentDriver("grok", reply=[HarnessThrottled("slow down")] * 2, cost=1)
    with pytest.raises(CostExceeded):
        await fakes.run_fake(looping, "x", agents={"agent": agent}, budget=Budget(cost=2))


async def test_a_deadline_ends_a_flow_that_is_asleep():
    alarm, unwound, went_on = threading.Event(), threading.Event(), []

    @flow
    def sleepy(agents: tuple[AgentBase], task: str):
        try:
            agents[0](task)
            alarm.wait()
            went_on.append(True)
        finally:
            unwound.set()

    with pytest.raises(DurationExceeded):
        await fakes.run_fake(sleepy, budget=Budget(duration=0.5))
    alarm.set()
    assert (unwound.wait(10), went_on) == (True, [])


async def test_a_flow_that_keeps_asking_for_turns_is_stopped():
    @flow
    def stubborn(agents: tuple[AgentBase], task: str):
        while True:
            with suppress(Exception):
                agents[0](task)

    agent = fakes.FakeAgentDriver(cost=1)
    with pytest.raises(CostExceeded):
        await fakes.run_fake(stubborn, agents={"agent": agent}, budget=Budget(cost=2))
    assert len(agent.prompts) == 2


async def test_the_two_styles_call_each_other(define):
    @flow
    def middle(agents: tuple[AgentBase], task: str):
        asyncio.run(load("goal")(task, agents={"worker": agents[0]}, envs={}, params={}))

    @define(agents={"agent": ClaudeCodeAgent})
    async def outer(agent):
        await middle("it", agents={"agent": agent}, envs={}, params={})

    driver = fakes.FakeAgentDriver()
    await fakes.run_fake(outer, agents={"agent": driver})
    assert driver.prompts == ["/goal it"]


@pytest.mark.parametrize(
    "check", [lambda: subprocess.run(["sleep", "1.5"]).returncode, lambda: time.sleep(1.5)]
)
async def test_a_check_after_the_last_turn_is_left_to_finish(check):
    @flow
    def checking(agents: tuple[AgentBase], task: str):
        agents[0](task)
        return not check()

    assert await fakes.run_fake(checking, budget=Budget(output_tokens=1)) is True
