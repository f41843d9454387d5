import re
import subprocess
import sys

import pytest

SOURCE = """\
from typing import NotRequired, assert_type
from pydantic import BaseModel
from hmz.agents import AgentBase
from hmz.flows import *
from hmz.sdk import fakes

class Builder(Agent, SteeringAgentMixin):
    _permission = Permission(local=PermissionKind.READ)
    _skills = ("tidy",)
class Agents(AgentCollection):
    builder: Builder
    spare: NotRequired[Agent]
class Workspace(LocalEnv, ShellEnvMixin, GitWorktreeEnvMixin): ...
class Envs(EnvCollection):
    workspace: Workspace
class Verdict(BaseModel):
    done: bool

async def stopping(params: StopHookParams) -> StopHookResult:
    return StopHookResult(block=params.again < 1)

@flow(agents=Agents, envs=Envs, params=FlowParams)
async def typed(
    task: str, *, agents: Agents, envs: Envs, params: FlowParams, ctx: FlowContext
) -> bool:
    builder, workspace = agents["builder"], envs["workspace"]
    session = await builder.spawn()
    assert_type(await builder.run(task, session=session, env=workspace), str)
    assert_type(await builder.run(task, session=session, output_schema=Verdict), Verdict)
    assert_type(await workspace.derive_worktree(), Workspace)
    assert_type(await typed(task, agents=agents, envs={}, params=params), bool)
    await builder.derive().steer("x", session=session)
    await load("x")(task, agents=agents, envs=envs, params=load("x").expected_params(a=1))
    builder.on_stop(stopping)
    builder.on_pre_tool_use(stopping)  # wrong
    builder.on_permission_request(None)  # wrong
    await workspace.read("a")  # wrong
    fakes.FakeAgentDriver(cost="dear")  # wrong
    return ctx.resumed

@flow
def plain(agents: tuple[AgentBase], task: str) -> None:
    assert_type(agents[0].new()(task), str)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "checker",
    [
        ("mypy", "--strict"),
        pytest.param(
            ("pyright", "--pythonpath", sys.executable), marks=pytest.mark.real("pyright")
        ),
    ],
)
def test_a_type_checker_holds_a_flow_to_what_it_declares(project, checker):
    (project / "mine.py").write_text(SOURCE)
    said = subprocess.run(
        [sys.executable, "-m", *checker, "mine.py"], capture_output=True, text=True
    )
    flagged = {int(line) for line in re.findall(r"mine.py:(\d+)\S*(?: -)? error", said.stdout)}
    wrong = {
        number for number, line in enumerate(SOURCE.splitlines(), 1) if line.endswith("# wrong")
    }
    assert flagged == wrong, said.stdout + said.stderr
