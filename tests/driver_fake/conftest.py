from typing import TypedDict

import pytest

from hmz.flows import FlowParams, flow


@pytest.fixture
def flow_of():
    """Make a flow of `body(**roles)`, with the roles given by name and type."""

    def make(body, agents=None, envs=None):
        @flow(
            agents=TypedDict("Agents", agents or {}),
            envs=TypedDict("Envs", envs or {}),
            params=FlowParams,
        )
        async def made(task, *, agents, envs, params, ctx):
            return await body(**agents, **envs)

        return made

    return make
