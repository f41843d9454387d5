import asyncio
import shutil
import textwrap
import time
from contextlib import asynccontextmanager

import pytest

from hmz.sdk import Hmz
from hmz_tui._app import PromptApp

# Git and the POSIX tools that the demo needs.
SYSTEM_PROGRAMS = "bash sh env git sleep cat mkdir dirname ls rm rmdir test cp mv find mktemp"
FLOW = """\
import asyncio, os, sys, threading
from typing import Literal
from pydantic import BaseModel, Field
from hmz.flows import *

class Agents(AgentCollection):
    agent: Agent
    human: Outworlder

class Envs(EnvCollection):
    workspace: LocalEnv

Params = FlowParams
{declarations}

@flow(agents=Agents, envs=Envs, params=Params, resumable=True)
async def {name}(task, *, agents, envs, params, ctx):
    '''The flow called {name}.'''
    agent, human = agents["agent"], agents["human"]
{body}
"""


class User:
    """Types keys, and knows only what is on the screen."""

    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    @property
    def screen(self):
        strips = self.app.screen._compositor.render_strips()
        return "\n".join(strip.text.rstrip() for strip in strips).replace("\xa0", " ")

    @property
    def typed(self):
        return self.app.composer.editor.text

    async def press(self, *keys):
        await self.pilot.press(*keys)

    async def send(self, text):
        await self.until(lambda: self.app.composer.editor.has_focus)
        self.app.composer.editor.put(text)
        await self.press("enter")

    async def until(self, holds):
        deadline = time.monotonic() + 120
        while not holds():
            assert time.monotonic() < deadline, self.screen
            await asyncio.sleep(0.03)

    async def sees(self, *texts):
        await self.until(lambda: all(text in self.screen for text in texts))

    async def sees_the_end(self, *texts):
        await self.sees(*texts)
        await self.until(lambda: self.app.controller.running is None)


@pytest.fixture
def programs(sealed):
    """The whole of PATH: no agent CLI, until a test puts one there."""
    folder = sealed.root / "bin"
    folder.mkdir()
    for name in SYSTEM_PROGRAMS.split():
        (folder / name).symlink_to(shutil.which(name))
    sealed.export(PATH=str(folder))
    return folder


@pytest.fixture
def prompt(programs):
    @asynccontextmanager
    async def opened(agent="fake", **given):
        app = PromptApp(Hmz(**given), agent)
        try:
            async with app.run_test(size=(80, 24)) as pilot:
                yield User(pilot)
        finally:
            assert app.controller.shut_down()

    return opened


@pytest.fixture
def write_flow(sealed):
    def write(name, body, declarations=""):
        file = sealed.project / ".hmz" / "flows" / f"{name}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        body = textwrap.indent(textwrap.dedent(body), "    ")
        declarations = textwrap.dedent(declarations)
        file.write_text(FLOW.format(name=name, body=body, declarations=declarations))

    return write
