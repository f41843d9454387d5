import os
import subprocess
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace
from typing import TypedDict

import pytest
from hypothesis import settings

from hmz import flows
from hmz.cli import main
from hmz.flows import Agent, FlowParams, flow
from hmz.flows._runtime import current
from hmz.plugins import Answer, Conversation, Driver, DriverSpec, Spend, hookimpl
from hmz.sdk import Hmz, Settings

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")

PRELUDE = """\
import asyncio
from hmz.flows import *
class Agents(AgentCollection):
    agent: Agent
class Envs(EnvCollection):
    workspace: LocalEnv
"""


@pytest.fixture
def define():
    """Make a flow of `async def body(agent, ctx)`: it is handed what it names."""

    def define(body=None, *, agents=None, envs=None, params=FlowParams, **options):
        if body is None:
            return lambda body: define(body, agents=agents, envs=envs, params=params, **options)
        wanted = body.__code__.co_varnames[: body.__code__.co_argcount]

        async def function(task, *, agents, envs, params, ctx):
            parts = {"task": task, "params": params, "ctx": ctx, **agents, **envs}
            return await body(*(parts.get(name) for name in wanted))

        return flow(
            agents=TypedDict("Agents", {"agent": Agent} if agents is None else agents),
            envs=TypedDict("Envs", envs or {}),
            params=params,
            name=body.__name__,
            **options,
        )(function)

    return define


@pytest.fixture
def engine_config():
    """Return a function that a running flow calls to get its engine's settings, as a live dict."""
    return lambda: vars(current.get()._engine.config)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def write_flow(project):
    """Write a flow with one agent, whose function has this body, to `.hmz/flows/NAME`."""

    def write_flow(name, body="return task", *, top="", options="", under=".hmz/flows"):
        file = project / under / (name if name.endswith(".py") else f"{name}/__init__.py")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(
            f"{PRELUDE}{textwrap.dedent(top)}\n"
            f"@flow(agents=Agents, envs=Envs, params=FlowParams, {options})\n"
            f"async def {name.removesuffix('.py')}(task, *, agents, envs, params, ctx):\n"
            f"    agent = agents['agent']\n{textwrap.indent(textwrap.dedent(body), '    ')}\n"
        )
        return file

    return write_flow


@pytest.fixture
def hmz(project, capsys):
    """Run the command in this process, and give its status, stdout and stderr."""

    def hmz(*arguments):
        try:
            main(arguments)
        except SystemExit as exit:
            return exit.code, *capsys.readouterr()
        return 0, *capsys.readouterr()

    return hmz


@pytest.fixture
def hmz_process(project):
    """Run the command in a process of its own, with these variables added."""

    def hmz_process(*arguments, **variables):
        command = [sys.executable, "-m", "hmz", *arguments]
        return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)

    return hmz_process


@pytest.fixture
def write_settings():
    def write_settings(text, encoding="utf-8"):
        file = Path(os.environ["HMZ_HOME"], "config.toml")
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(text.encode(encoding))
        return file

    return write_settings


@pytest.fixture
def stage(project):
    """`stage.script` is what each prompt meets: an error, a `Spend`, a function, or an answer."""
    stage = SimpleNamespace(script=[], tried=[], events=[], open=set(), lost=set())

    class Scripted(Conversation):
        def __init__(self, setup):
            self.setup, self.id = setup, setup.resume or f"talk{len(stage.tried)}"

        async def turn(self, prompt, listener):
            stage.tried.append((self.setup.model, self.id, prompt.text))
            step = stage.script.pop(0)
            if isinstance(step, Exception):
                raise step
            if isinstance(step, Spend):
                listener.spent(step)
            step = await step(listener) if callable(step) else step
            return step if isinstance(step, Answer) else Answer(str(step))

        async def aclose(self):
            stage.open.discard(self)

    class Scripting(Driver):
        async def open(self, setup, machine):
            if setup.resume in stage.lost:
                raise flows.SessionError("no such conversation")
            stage.open.add(conversation := Scripted(setup))
            return conversation

    @hookimpl
    def hmz_drivers():
        common = {"implementation": Scripting, "resumes": True, "sign_in": "run `login`"}
        return [
            DriverSpec(name="one", reports="cost", mixins=[flows.SteeringAgentMixin], **common),
            DriverSpec(name="two", reports="tokens", **common),
            DriverSpec(name="guarded", reports="cost", blocks_tools=True, **common),
            DriverSpec(name="mute", **common),
            DriverSpec(name="heavy", reports="cost", program="sh", memory_mib=512, **common),
        ]

    def run(flow, agent="one/a", budget=None, **settings):
        hmz = Hmz(settings=Settings(**{"retry_waits": (0, 0)} | settings))
        hmz.plugins.register(SimpleNamespace(hmz_drivers=hmz_drivers), "scripted")
        return hmz.run(flow, "go", {"agent": agent}, budget=budget, observers=[stage.events.append])

    stage.run = run
    stage.told = lambda kind: [event for event in stage.events if isinstance(event, kind)]
    return stage


@pytest.fixture
def talk(define):
    def talk(turns=1, role=flows.Agent):
        @define(agents={"agent": role})
        async def talking(agent):
            session = await agent.spawn()
            return [await agent.run("go", session=session) for _ in range(turns)]

        return talking

    return talk
