import json
import subprocess
import threading
import time
from contextlib import ExitStack

import httpx
import pytest

from hmz.plugins import events
from hmz.sdk import Hmz
from hmz_web._app import create_app
from hmz_web._guards.hosts import AllowedHosts
from hmz_web._guards.tokens import Tokens
from hmz_web._server import create_server, listen

ASKING = '''\
import asyncio
from pathlib import Path
from typing import Literal
from pydantic import BaseModel, Field
from hmz.flows import *
class Agents(AgentCollection):
    agent: Agent
    human: Outworlder
class Params(FlowParams):
    greeting: str = "hello"
    times: int = 1
class Choice(BaseModel):
    merge: bool
    into: Literal["main", "next"] = "main"
    reviewers: int = Field(ge=1)
@flow(agents=Agents, envs=EnvCollection, params=Params, resumable=True)
async def asking(task, *, agents, envs, params, ctx):
    """Take a turn, or ask."""
    agent, human = agents["agent"], agents["human"]
    async def ask(text, schema=None):
        return await human.run(text, session=await human.spawn(), output_schema=schema)
    if task == "form":
        return await ask("Merge it?", Choice)
    if task == "greet":
        return params.greeting * params.times
    if task == "count":
        for number in range(1, 601):
            print("line", number)
            if number % 200 == 0:
                await ask("More?")
        return None
    if task == "tidy":
        try:
            await ask("Merge it?")
        finally:
            Path("tidying").touch()
            while Path("tidying").exists():
                await asyncio.sleep(0.02)
            Path("tidied").touch()
    if task == "loop":
        for prompt in ("[[say: ok]]", "[[sleep: 600]] [[say: ok]]"):
            await agent.run(prompt, session=await agent.spawn())
    if task != "ask":
        await agent.run(task, session=await agent.spawn())
    return await ask("Merge it?")
'''


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {seconds}s"
        time.sleep(0.02)
    return found


class Web:
    """The application, served from a thread of this process, and a client that has its token."""

    def __init__(self, folder):
        self.hmz, self.tokens, self.port = Hmz(folder), Tokens(), 0
        self.start()
        self.origin = f"http://127.0.0.1:{self.port}"
        self.client = httpx.Client(base_url=self.origin, trust_env=False, verify=False, timeout=90)

    def start(self):
        listener = listen(self.port)
        self.port = listener.getsockname()[1]
        app = create_app(self.hmz, self.tokens, AllowedHosts(["tunnel.example"]))
        self._server = create_server(app)
        self._thread = threading.Thread(target=self._server.run, args=([listener],))
        self._thread.start()

    def stop(self, *, wait=True):
        self._server.should_exit = True
        if wait:
            self._thread.join()

    def url(self, path="/"):
        return f"{self.origin}{path}{'&' if '?' in path else '?'}token={self.tokens.lasting}"

    def get(self, path, **options):
        return self.client.get(self.url(path), **options)

    def post(self, path, **form):
        return self.client.post(self.url(path), data=form, headers={"Origin": self.origin})

    def wait_for(self, run, condition):
        return wait_until(lambda: condition(found := self.hmz.runs.get(run)) and found)


@pytest.fixture
def web(request, tmp_path):
    is_sealed = {"sealed", "detach", "browser"} & set(request.fixturenames)
    web = Web(request.getfixturevalue("sealed").project if is_sealed else tmp_path)
    yield web
    web.client.close()
    # uvicorn takes a fifth of a second to stop, which the quick tests cannot spare.
    web.stop(wait=False)
    for run in web.hmz.runs:
        if run.status == "running":
            web.hmz.runs.stop(run.id)
            web.wait_for(run.id, lambda run: run.status != "running")


@pytest.fixture
def record(web):
    """Write the record of an ended run around these events, and return its id."""

    def record(*middle, task="the task", status="done", result=None, cost=0.0, **start):
        run = f"20260101-000000-{len(web.hmz.runs.ids()):07d}"
        usage = {"cost": cost, "output_tokens": 0, "duration": 1.0}
        artifacts = {one.name: one.value for one in middle if isinstance(one, events.ArtifactSet)}
        fields = {"flow": "mine", "name": "mine", "origin": "mine", "task": task, "at": time.time()}
        fields |= {"folder": str(web.hmz.folder), "agents": {"agent": "fake"}}
        started = {"envs": {}, "params": {}, "budget": {}, "resumed": False} | fields | start
        recorded = [
            events.RunStarted(usage=dict.fromkeys(usage, 0), **started),
            events.CallStarted(call=1, parent=None, ref="a:mine", depth=1, key="", resumable=True),
            events.SessionOpened(session=1, call=1, role="agent", agent="fake"),
            *middle,
            events.RunEnded(
                status=status, result=result, error=None, usage=usage, artifacts=artifacts
            ),
        ]
        header = {"format": 1} | {name: started[name] for name in fields}
        lines = [header, *(event.to_json() for event in recorded)]
        web.hmz.runs.folder.mkdir(parents=True, exist_ok=True)
        web.hmz.runs.path(run).write_text(
            "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
        )
        return run

    return record


@pytest.fixture
def detach(sealed, web):
    """Start a detached run of the project's flow `asking` on the fake CLI, and return its id."""
    (folder := sealed.project / ".hmz/flows").mkdir(parents=True)
    (folder / "asking.py").write_text(ASKING)

    def detach(task, *options):
        done = sealed.hmz("exec", "--detach", "-f", "asking", "-a", "agent=fake", *options, task)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return detach


@pytest.fixture
def command(sealed):
    """Start the real `hmz web`, and return its process."""
    with ExitStack() as stack:

        def command(*arguments, stdout=subprocess.PIPE):
            pipes = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": subprocess.PIPE}
            process = stack.enter_context(
                subprocess.Popen(["hmz", "web", *arguments], text=True, **pipes)
            )
            stack.callback(process.kill)
            return process

        yield command


@pytest.fixture
def browser(sealed):
    """A page in Chromium. The test fails if a script throws or the page's policy blocks a load."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    problems = []
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=sealed.require("chromium"))
        page = chromium.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("console", lambda one: "Security Policy" in one.text and problems.append(one.text))
        yield page
        chromium.close()
    assert problems == []


@pytest.fixture(name="wait_until")
def wait_until_fixture():
    return wait_until
