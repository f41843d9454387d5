"""Runs several attempts in parallel. A check filters them, and a judge picks among the rest."""

import asyncio
from itertools import cycle
from typing import Any, Literal, NotRequired

from pydantic import Field, create_model

from hmz.flows import (
    Agent,
    AgentCollection,
    BashEnvMixin,
    EnvCollection,
    EnvError,
    FlowContext,
    FlowParams,
    GitRepoEnvMixin,
    GitWorktreeEnvMixin,
    HarnessError,
    LocalEnv,
    Permission,
    PermissionKind,
    flow,
)

DIFF_CHARACTERS = 40_000
JUDGE = "Each attempt below is at this task. Pick the one that does it best.\n\n<task>{}</task>"
ATTEMPT = '\n\n<attempt number="{}" folder="{}">\n{}\n</attempt>'


class Judge(Agent):
    """A read-only agent that compares the attempts."""

    _permission = Permission(local=PermissionKind.READ)


class Agents(AgentCollection):
    agent: Agent
    # The attempts go to each agent that is given in turn.
    agent2: NotRequired[Agent]
    agent3: NotRequired[Agent]
    agent4: NotRequired[Agent]
    judge: NotRequired[Judge]


class Workspace(LocalEnv, BashEnvMixin, GitRepoEnvMixin, GitWorktreeEnvMixin):
    """A git checkout. The flow does not change its files."""


class Envs(EnvCollection):
    workspace: Workspace


class Params(FlowParams):
    check: str = Field(pattern=r"\S", description="A shell line that exits 0 for a good attempt")
    n: int = Field(default=3, ge=1, description="How many attempts to make")
    timeout: float = Field(default=1800, ge=0, description="Seconds for each check; 0 is no limit")


async def passes(tree: Workspace, number: str, params: Params) -> bool:
    status, *streams = await tree.exec(params.check, timeout=params.timeout)
    last_line = "".join(streams).strip().rpartition("\n")[2]
    failure = f"failed the check with status {status}: {last_line[-200:]}"
    print(f"attempt {number} {failure if status else 'passed'}")
    return not status


@flow(agents=Agents, envs=Envs, params=Params, resumable=True)
async def best_of(
    task: str, *, agents: Agents, envs: Envs, params: Params, ctx: FlowContext
) -> str | bool:
    """Make n attempts at once, each in a worktree, and leave the best that passes on a branch."""
    workspace, state = envs["workspace"], ctx.state
    assert state is not None
    trees = {number: await workspace.derive_worktree() for number in range(1, params.n + 1)}
    others = (agents.get("agent2"), agents.get("agent3"), agents.get("agent4"))
    makers = cycle([agents["agent"], *filter(None, others)])
    diffs: dict[int, str] = {}

    # A call of its own, so that each view names the attempt and says whether it passed.
    @flow(agents=Agents, envs=Envs, params=Params, hidden=True)
    async def attempt(
        number: str, *, agents: Agents, envs: Envs, params: Params, ctx: FlowContext
    ) -> bool:
        agent, tree = agents["agent"], envs["workspace"]
        if number not in state:
            await agent.run(task, session=await agent.spawn(), env=tree)
            # Commit before the check, which may create files of its own.
            await tree.commit(task.strip().partition("\n")[0][:72])
            state[number] = await tree.head()
        return await passes(tree, number, params)

    async def make(number: int, agent: Agent) -> None:
        maker, tree, label = {"agent": agent}, {"workspace": trees[number]}, f"attempt {number}"
        try:
            if await attempt(str(number), agents=maker, envs=tree, params=params, label=label):
                diffs[number] = await workspace.diff("HEAD", state[str(number)])
        except (HarnessError, EnvError) as error:
            print(f"attempt {number} failed: {error}")

    await asyncio.gather(*map(make, trees, makers))
    # Prefer attempts that changed something: an empty one may pass the check trivially.
    passed = sorted([number for number in diffs if diffs[number]] or diffs)
    if not passed:
        print("gave up: no attempt passed")
        return False
    winner = passed[0]
    if (judge := agents.get("judge")) and len(passed) > 1:
        choice: Any = Literal[tuple(passed)]
        schema: Any = create_model("Pick", reason=(str, ...), attempt=(choice, ...))
        shown = (ATTEMPT.format(n, trees[n].workdir, diffs[n][:DIFF_CHARACTERS]) for n in passed)
        prompt = JUDGE.format(task) + "".join(shown)
        session = await judge.spawn()
        pick = await judge.run(prompt, session=session, env=workspace, output_schema=schema)
        winner = pick.attempt
    work = state[str(winner)]
    _, short, _ = await workspace.exec(["git", "rev-parse", "--short", work])
    branch = f"best_of/{short.strip() or work[-7:]}"
    await workspace.advance(branch, work)
    ctx.artifact("branch", branch)
    print(f"attempt {winner} wins; to merge it: git merge {branch}")
    return branch
