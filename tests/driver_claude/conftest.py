import pytest

from hmz.flows import AgentCollection, ClaudeCodeAgent, EnvCollection, FlowParams, LocalEnv, flow
from hmz.sdk import Hmz


class Envs(EnvCollection):
    workspace: LocalEnv


class Claude:
    """Runs `work(agent, session, workspace)` as a flow on the real CLI, and keeps the events."""

    def __init__(self):
        self.events = []

    async def __call__(self, work, *, role=ClaudeCodeAgent, agent="claude", budget=None):
        class Agents(AgentCollection):
            agent: role

        @flow(agents=Agents, envs=Envs, params=FlowParams)
        async def trial(task, *, agents, envs, params, ctx):
            return await work(agents["agent"], await agents["agent"].spawn(), envs["workspace"])

        observers = [self.events.append]
        return await Hmz().run(trial, "task", {"agent": agent}, budget=budget, observers=observers)

    async def ask(self, prompt, *, output_schema=None, **options):
        async def one_turn(agent, session, workspace):
            return await agent.run(prompt, session=session, output_schema=output_schema)

        return await self(one_turn, **options)

    def seen(self, type, field):
        return [getattr(event, field) for event in self.events if event.type == type]


@pytest.fixture
def claude(sealed):
    sealed.require("claude")
    return Claude()
