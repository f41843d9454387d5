"""Works through a list of tasks. A merge queue keeps only what passes the check once merged."""

import asyncio
import secrets
import time

from hmz.flows import (
    Budget,
    CostExceeded,
    FlowContext,
    FlowParams,
    FlowRuntimeError,
    InputError,
    flow,
)

from .job import Job, Shared, failure_of, temporary_worktree
from .progress import Board, one_line
from .roles import Agents, Envs, Params, Workspace
from .task_list import Task, read_tasks


@flow(agents=Agents, envs=Envs, params=Params, resumable=True)
async def backlog(
    task: str, *, agents: Agents, envs: Envs, params: Params, ctx: FlowContext
) -> bool:
    """Do each task of a list on a branch of its own, and merge what passes onto one branch."""
    workspace, state = envs.get("workspace", envs["here"]), ctx.state
    assert state is not None
    # Read the list once: if it were edited before a resume, a number could mean another task.
    if "list" not in state:
        state["prefix"] = f"backlog-{time.strftime('%m%d')}-{secrets.token_hex(3)}"
        state["list"] = [
            one.model_dump() for one in await read_tasks(task, envs["here"], workspace)
        ]
    tasks = [Task(**one) for one in state["list"]]
    board = Board(ctx, tasks, state["prefix"])
    if "start" not in state:
        into = params.into or f"{state['prefix']}/merged"
        state["start"] = into, await begin(workspace, into, params, ctx)
    into, start = state["start"]
    # Asking on every resume also has hmz tidy the worktrees that a crash left on that machine.
    if not await workspace.commit_of(f"refs/heads/{into}"):
        raise InputError(f"the branch {into} is gone: restore it, or start a new run")
    ctx.artifact("branch", into)
    if workspace.backend in ("ssh", "slurm"):
        ctx.artifact("branch_host", f"{workspace.backend}@{workspace.provider}".rstrip("@"))
    shared = Shared(params, board, into, start, asyncio.Lock())
    slots = asyncio.Semaphore(params.jobs)
    fatal_errors: list[Exception] = []

    async def when_ready(one: Task) -> None:
        for id in one.after:
            await running[id]
        async with slots:
            if fatal_errors or board.tasks[one.id].step == "done":
                return None
            if blockers := [str(id) for id in one.after if board.tasks[id].status != "merged"]:
                return board.update(one.id, reason=f"waits for task {', '.join(blockers)}")
            try:
                await work_on(one, shared, agents, envs, ctx)
            except Exception as error:
                fatal_errors.append(error)

    # Let the running tasks go as far as they can before a spent budget ends the run.
    async with asyncio.TaskGroup() as group:
        running = {one.id: group.create_task(when_ready(one)) for one in tasks}
    if fatal_errors:
        raise fatal_errors[0]
    merged = sum(one.status == "merged" for one in board.tasks.values())
    print(f"{merged} of {len(tasks)} merged into {into}")
    return merged == len(tasks)


async def begin(workspace: Workspace, into: str, params: Params, ctx: FlowContext) -> str:
    """Create `into` if it is missing, warn if the check already fails, and return its commit."""
    tip = await workspace.commit_of(f"refs/heads/{into}")
    async with temporary_worktree(workspace, ref=tip) as tree:
        start = await tree.head()
        await workspace.advance(into, start)
        if failure := await failure_of(params.check, tree, params.timeout):
            warning = f"the check is already red on {start[:7]}: it {failure.splitlines()[0]}"
            ctx.artifact("warning", one_line(warning))
            print(one_line(warning))
    return start


async def work_on(task: Task, shared: Shared, agents: Agents, envs: Envs, run: FlowContext) -> None:
    """Run one task as a call with its own label and budget. Raise only what must end the run."""

    @flow(agents=Agents, envs=Envs, params=FlowParams, hidden=True)
    async def job(
        _: str, *, agents: Agents, envs: Envs, params: FlowParams, ctx: FlowContext
    ) -> bool:
        work = Job(task, shared, agents, envs.get("workspace", envs["here"]), ctx)
        try:
            await work.run()
        except Exception as error:
            if work.progress.status == "merged" or ends_the_run(error, work.workspace, run):
                raise
            await work.abandon(error)
        return work.progress.status == "merged"

    each, spent = shared.params.each, shared.board.tasks[task.id].cost
    budget = Budget(cost=max(each - spent, 0), graceful=False) if each else None
    label = f"{task.id}. {one_line(task.title)[:40]}"
    await job(task.title, agents=agents, envs=envs, params={}, budget=budget, label=label)


def ends_the_run(error: Exception, workspace: Workspace, run: FlowContext) -> bool:
    """Return True if an error is not one task's own, so that a resumed run should try again."""
    if isinstance(error, CostExceeded):
        return run.usage.cost >= run.budget.limit("cost")
    return isinstance(error, FlowRuntimeError) or not workspace.available
