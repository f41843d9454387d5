import pytest

from hmz.flows import Agent, AgentCollection, Budget, EnvCollection, FlowParams, LocalEnv, flow
from hmz.sdk import Hmz


class Agents(AgentCollection):
    agent: Agent


class Envs(EnvCollection):
    workspace: LocalEnv


class Runner:
    """Runs `work(agent, session, workspace)` as a flow, and keeps the events."""

    def __init__(self, sealed):
        self.events = []
        self.settings = sealed.hmz_home / "config.toml"

    async def __call__(self, cli, work):
        @flow(agents=Agents, envs=Envs, params=FlowParams)
        async def trial(task, *, agents, envs, params, ctx):
            return await work(agents["agent"], await agents["agent"].spawn(), envs["workspace"])

        budget = Budget(duration=300)
        observers = [self.events.append]
        self.run = Hmz().run(trial, "task", {"agent": cli}, budget=budget, observers=observers)
        return await self.run

    async def ask(self, cli, prompt):
        return await self(cli, lambda agent, session, _: agent.run(prompt, session=session))

    def seen(self, type, field):
        return [getattr(event, field) for event in self.events if event.type == type]


@pytest.fixture
def runner(sealed):
    return Runner(sealed)
