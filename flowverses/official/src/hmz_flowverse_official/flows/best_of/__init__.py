"""Runs several attempts in parallel. A check filters them, and a judge picks among the rest."""

import asyncio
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
    GitEnvMixin,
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
    judge: NotRequired[Judge]


class Workspace(LocalEnv, BashEnvMixin, GitEnvMixin, GitWorktreeEnvMixin):
    """A git checkout. The flow does not change its files."""


class Envs(EnvCollection):
    workspace: Workspace


class Params(FlowParams):
    check: str = Field(pattern=r"\S", description="A shell line that exits 0 for a good attempt")
    n: int = Field(default=3, ge=1, description="How many attempts to make")
    timeout: float = Field(default=1800, ge=0, description="Seconds for each check; 0 is no limit")


async def git(workspace: Workspace, *arguments: str) -> str:
    # Disable hooks and fsmonitor: the agents could have set them, and `exec` is not fenced.
    safe_options = ["-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor="]
    status, output, stderr = await workspace.exec(["git", *safe_options, *arguments])
    if status:
        raise EnvError(f"git {arguments[0]} failed: {stderr}")
    return output.strip()


@flow(agents=Agents, envs=Envs, params=Params, resumable=True)
async def best_of(
    task: str, *, agents: Agents, envs: Envs, params: Params, ctx: FlowContext
) -> str | bool:
    """Make n attempts at once, each in a worktree, and leave the best that passes on a branch."""
    agent, workspace, state = agents["agent"], envs["workspace"], ctx.state
    assert state is not None
    trees = {number: await workspace.derive_worktree() for number in range(1, params.n + 1)}
    diffs: dict[int, str] = {}

    async def attempt(number: int, tree: Workspace) -> None:
        try:
            if str(number) not in state:
                await agent.run(task, session=await agent.spawn(), env=tree)
                # Snapshot before the check, which may create files of its own.
                state[str(number)] = await tree.snapshot(task.strip().partition("\n")[0][:72])
            status, *streams = await tree.exec(params.check, timeout=params.timeout)
        except (HarnessError, EnvError) as error:
            print(f"attempt {number} failed: {error}")
            return
        if status:
            last_line = "".join(streams).strip().rpartition("\n")[2]
            print(f"attempt {number} failed the check with status {status}: {last_line[-200:]}")
        else:
            print(f"attempt {number} passed")
            span = f"HEAD...{state[str(number)]}"
            diffs[number] = await git(workspace, "diff", "--no-ext-diff", "--no-textconv", span)

    await asyncio.gather(*(attempt(number, tree) for number, tree in trees.items()))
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
    branch = f"best_of/{await git(workspace, 'rev-parse', '--short', state[str(winner)])}"
    await git(workspace, "branch", "--force", branch, state[str(winner)])
    print(f"attempt {winner} wins; to merge it: git merge {branch}")
    return branch
