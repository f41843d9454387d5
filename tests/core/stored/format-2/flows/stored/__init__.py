from hmz.flows import Agent, AgentCollection, EnvCollection, FlowParams, flow


class Agents(AgentCollection):
    agent: Agent


@flow(agents=Agents, envs=EnvCollection, params=FlowParams, resumable=True)
async def stored(task, *, agents, envs, params, ctx):
    agent = agents["agent"]
    while (seen := ctx.state.get("seen", {"first": [], "rounds": 0, "last": []}))["rounds"] < 9:
        await agent.run(task, session=await agent.spawn())
        item = f"{seen['rounds']:0200}"
        ctx.state["seen"] = {
            "first": [item, *seen["first"]],
            "rounds": seen["rounds"] + 1,
            "last": [*seen["last"], item],
        }
    return seen
