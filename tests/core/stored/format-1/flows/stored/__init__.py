from hmz.flows import Agent, AgentCollection, EnvCollection, FlowParams, flow, load


class Agents(AgentCollection):
    agent: Agent


class Params(FlowParams):
    tags: frozenset[str] = frozenset({"a", "b"})


@flow(agents=Agents, envs=EnvCollection, params=Params, hidden=True, resumable=True)
async def step(task, *, agents, envs, params, ctx):
    ctx.state["visits"] = ctx.state.get("visits", 0) + 1
    return dict(ctx.state)


@flow(agents=Agents, envs=EnvCollection, params=Params, resumable=True)
async def stored(task, *, agents, envs, params, ctx):
    agent = agents["agent"]
    steps = [await load(":step")(task, agents=agents, envs={}, params=params) for _ in range(2)]
    if "session" not in ctx.state:
        ctx.state["session"] = await agent.spawn()
        print("a first run")
        await agent.run(
            "[[bash: true]] [[remember: the word]] [[say: kept]]", session=ctx.state["session"]
        )
    return {
        "recalled": await agent.run("[[recall:]]", session=ctx.state["session"]),
        "steps": steps,
    }
