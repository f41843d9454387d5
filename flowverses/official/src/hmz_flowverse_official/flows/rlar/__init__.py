"""A Ralph loop with an actor and a reviewer, for work that no command can check."""

from pydantic import BaseModel, Field

from hmz.flows import (
    Agent,
    AgentCollection,
    EnvCollection,
    FlowContext,
    FlowParams,
    LocalEnv,
    Permission,
    PermissionKind,
    SessionLost,
    flow,
)

REVIEW = """\
Another agent was given the task below. Judge whether all of it is done, and done well.
Go by the files in this folder, which you can read but not change, and not by the agent's report.

<task>
{task}
</task>

<report>
{report}
</report>"""


class Reviewer(Agent):
    """A read-only agent, so that it cannot change the work it reviews."""

    _permission = Permission(local=PermissionKind.READ)


class Agents(AgentCollection):
    actor: Agent
    reviewer: Reviewer


class Envs(EnvCollection):
    workspace: LocalEnv


class Params(FlowParams):
    rounds: int = Field(default=10, ge=1, description="Maximum number of rounds")


class Verdict(BaseModel):
    done: bool = Field(description="Whether the whole task is done, and done well")
    notes: str = Field(description="What is still wrong or missing, written for the other agent")


@flow(agents=Agents, envs=Envs, params=Params, resumable=True)
async def rlar(task: str, *, agents: Agents, envs: Envs, params: Params, ctx: FlowContext) -> bool:
    """Have an actor work until a read-only reviewer, new each round, accepts the result."""
    actor, reviewer, state = agents["actor"], agents["reviewer"], ctx.state
    assert state is not None
    workspace = envs["workspace"]
    session = state["session"] = state.get("session") or await actor.spawn()
    # Save each report until it is reviewed, so a resumed run does not pay for that turn twice.
    reviewed, prompt, report = state.get("progress", (0, task, None))
    for number in range(reviewed + 1, params.rounds + 1):
        print(f"round {number} of {params.rounds}")
        if report is None:
            try:
                report = await actor.run(prompt, session=session, env=workspace)
            except SessionLost as error:
                print(error)
                again = task if prompt == task else f"{task}\n\n{prompt}"
                report = await actor.run(again, session=session, env=workspace)
            state["progress"] = number - 1, prompt, report
        verdict = await reviewer.run(
            REVIEW.format(task=task, report=report),
            session=await reviewer.spawn(),
            env=workspace,
            output_schema=Verdict,
        )
        if verdict.done:
            print(f"the reviewer accepted round {number}")
            return True
        prompt, report = f"A reviewer says that the task is not done yet:\n\n{verdict.notes}", None
        state["progress"] = number, prompt, report
    print(f"gave up: the reviewer still objects after round {params.rounds}")
    return False
