"""The check's exit status decides when the work is done, whatever the agent says."""

from pydantic import Field

from hmz.flows import (
    Agent,
    AgentCollection,
    BashEnvMixin,
    EnvCollection,
    EnvCommandTimeout,
    FlowContext,
    FlowParams,
    LocalEnv,
    flow,
)

CANNOT_RUN = {126: "not executable", 127: "command not found"}
TIMED_OUT = 124
TAIL_CHARACTERS = 4000
SHOWN_LINES = 5


class Agents(AgentCollection):
    agent: Agent


class Workspace(LocalEnv, BashEnvMixin):
    """Where the agent works and the check runs."""


class Envs(EnvCollection):
    workspace: Workspace


class Params(FlowParams):
    check: str = Field(pattern=r"\S", description="A shell line that exits 0 once the work is done")
    rounds: int = Field(default=10, ge=1, description="Maximum number of rounds")
    timeout: float = Field(default=1800, ge=0, description="Seconds for each check; 0 is no limit")


async def run_check(workspace: Workspace, params: Params) -> tuple[int, str]:
    """Run the check, and return its exit status and the end of its output."""
    try:
        status, *streams = await workspace.exec(params.check, timeout=params.timeout)
    except EnvCommandTimeout:
        return TIMED_OUT, f"It was stopped after {params.timeout:g} seconds."
    return status, "\n".join(text.rstrip()[-TAIL_CHARACTERS:] for text in streams if text.strip())


@flow(agents=Agents, envs=Envs, params=Params, resumable=True)
async def until(task: str, *, agents: Agents, envs: Envs, params: Params, ctx: FlowContext) -> bool:
    """Repeat the task in new sessions, each told what still fails, until a check passes."""
    agent, workspace, state = agents["agent"], envs["workspace"], ctx.state
    assert state is not None
    taken, status, output = state.get("last_round", (0, 0, ""))
    # Always run the first round: the check may pass only because the work does not exist yet.
    for number in range(taken + 1, params.rounds + 1):
        print(f"round {number} of {params.rounds}")
        prompt = task
        if status:
            prompt += f"\n\nThe check `{params.check}` fails with status {status}:\n\n{output}"
        await agent.run(prompt, session=await agent.spawn(), env=workspace)

        status_before = status
        status, output = await run_check(workspace, params)
        if status == 0:
            print(f"the check passed in round {number}")
            return True
        state["last_round"] = number, status, output
        if status in CANNOT_RUN:
            print(f"the check `{params.check}` cannot be run: {CANNOT_RUN[status]}")
        else:
            print(f"the check failed with status {status}")
        for line in output.splitlines()[-SHOWN_LINES:]:
            print(f"  {line}")
        # Give the agent one round to supply the missing command. After that, it is probably a typo.
        if status in CANNOT_RUN and status_before in CANNOT_RUN:
            print("gave up: fix -p check=, or install what it needs")
            return False
    print(f"gave up: the check still fails after round {params.rounds}")
    return False
