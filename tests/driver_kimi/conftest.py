import pytest

from hmz.flows import AgentCollection, EnvCollection, FlowParams, KimiCodeAgent, LocalEnv, flow
from hmz.sdk import Hmz


class Envs(EnvCollection):
    workspace: LocalEnv


class Kimi:
    """Runs `work(agent, workspace)` as a flow, and keeps the events."""

    def __init__(self):
        self.events = []

    async def __call__(self, work, *, role=KimiCodeAgent, agent="kimi", budget=None):
        class Agents(AgentCollection):
            agent: role

        @flow(agents=Agents, envs=Envs, params=FlowParams)
        async def trial(task, *, agents, envs, params, ctx):
            return await work(agents["agent"], envs["workspace"])

        observers = [self.events.append]
        return await Hmz().run(trial, "task", {"agent": agent}, budget=budget, observers=observers)

    async def ask(self, prompt, **options):
        async def one_turn(agent, workspace):
            return await agent.run(prompt, session=await agent.spawn())

        return await self(one_turn, **options)

    def seen(self, type, field):
        return [getattr(event, field) for event in self.events if event.type == type]


@pytest.fixture
def kimi(sealed):
    return Kimi()
