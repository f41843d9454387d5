import json
import subprocess
import textwrap
import time

import psutil
import pytest

FLOW = """\
import asyncio, os, time
from pathlib import Path
from hmz.flows import *
class Agents(AgentCollection):
    agent: Agent
@flow(agents=Agents, envs=EnvCollection, params=FlowParams, resumable=True)
async def mine(task, *, agents, envs, params, ctx):
    agent = agents["agent"]
    async def turn(prompt=task):
        return await agent.run(prompt, session=await agent.spawn())
"""


class User:
    """Runs `hmz` in a sealed project that has one flow, called `mine`."""

    def __init__(self, sealed):
        self.sealed = sealed
        self.started = []

    def write_flow(self, body):
        (folder := self.sealed.project / ".hmz/flows").mkdir(parents=True, exist_ok=True)
        (folder / "mine.py").write_text(FLOW + textwrap.indent(textwrap.dedent(body), "    "))

    def write_settings(self, text):
        self.sealed.hmz_home.mkdir(exist_ok=True)
        (self.sealed.hmz_home / "config.toml").write_text(textwrap.dedent(text))

    def events(self, *arguments, **options):
        """Run a command with --json, and return its status and events."""
        done = self.sealed.hmz(*arguments, "--json", **options)
        return done.returncode, [json.loads(line) for line in done.stdout.splitlines()]

    def start(self, *arguments, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            ["hmz", *arguments],
            cwd=self.sealed.project,
            env=self.sealed.variables,
            start_new_session=True,
            text=True,
            **pipes | options,
        )
        self.started.append(process)
        return process

    def wait_until(self, condition, seconds=90):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, f"the condition was still false after {seconds}s"
            time.sleep(0.02)

    def wait_for_file(self, name):
        self.wait_until((self.sealed.project / name).exists)

    def processes(self):
        """Return the live processes whose HOME or working directory is the sealed one."""
        home = str(self.sealed.home)
        return [
            process
            for process in psutil.process_iter(["environ", "cwd", "status", "cmdline"])
            if process != psutil.Process()
            and process.info["status"] != psutil.STATUS_ZOMBIE
            and (
                (process.info["environ"] or {}).get("HOME") == home
                or (process.info["cwd"] or "").startswith(home)
            )
        ]


@pytest.fixture
def user(sealed):
    user = User(sealed)
    yield user
    for process in user.started:
        process.kill()
        process.communicate()


@pytest.fixture(params=["claude", "codex", "kimi"])
def cli(request, sealed):
    sealed.require(request.param)
    return request.param
