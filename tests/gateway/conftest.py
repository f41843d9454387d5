import asyncio
from dataclasses import dataclass, field
from types import SimpleNamespace

import httpx
import pytest

from hmz import flows
from hmz.plugins import (
    Answer,
    Conversation,
    Driver,
    DriverSpec,
    Provider,
    SessionSetup,
    Spend,
    events,
    hookimpl,
)
from hmz.sdk import Hmz, Settings

KEY = "made-up-key-0123456789"
PATHS = {"messages": "/v1/messages", "responses": "/v1/responses", "chat": "/v1/chat/completions"}
# A thousand output tokens cost a cent, and input is free.
PRICES = {"m": {"input": 0, "output": 10}}


class Agents(flows.AgentCollection):
    agent: flows.Agent


@dataclass
class Cli:
    """What a test's turn acts as: a client of its session's endpoint."""

    setup: SessionSetup
    http: httpx.AsyncClient

    @staticmethod
    def body(dialect, script, **members):
        prompt = [{"role": "user", "content": script}]
        shaped = {
            "messages": {"messages": prompt, "max_tokens": 128_000},
            "responses": {"input": prompt},
            "chat": {"messages": prompt, "max_tokens": 128_000},
        }
        tools = [{"name": "Bash"}]
        return {"model": "m", "stream": True, "tools": tools, **shaped[dialect], **members}

    async def ask(self, script, dialect="messages", **members):
        return await self.http.post(PATHS[dialect], json=self.body(dialect, script, **members))


@dataclass
class Bench:
    """Runs flows under the gateway, on a driver whose turns are a test's own coroutines."""

    sealed: object
    provider: Provider | Exception
    settings: dict = field(default_factory=lambda: {"prices": PRICES, "retry_waits": ()})
    seen: list = field(default_factory=list)
    reports: str = "cost"
    current: object = None

    @property
    def model(self):
        return self.sealed.model

    @property
    def served_tokens(self):
        return sum(one.output_tokens for one in self.model.served)

    @property
    def notices(self):
        return [one.text for one in self.seen if isinstance(one, events.Notice)]

    def hmz(self, act):
        bench = self

        class Talk(Conversation):
            def __init__(self, setup):
                endpoint = setup.endpoint
                http = httpx.AsyncClient(
                    base_url=endpoint.base_url if endpoint else "",
                    headers={"x-api-key": endpoint.token} if endpoint and endpoint.token else {},
                    timeout=None,
                    trust_env=False,
                    verify=False,
                )
                self.cli = Cli(setup, http)

            async def turn(self, prompt, listener):
                await act(self.cli)
                listener.spent(Spend(cost=0.5, output_tokens=7))
                return Answer("done")

            async def aclose(self):
                await self.cli.http.aclose()

        class Wire(Driver):
            async def find_provider(self, setup, machine):
                if isinstance(bench.provider, Exception):
                    raise bench.provider
                return bench.provider

            async def open(self, setup, machine):
                return Talk(setup)

        @hookimpl
        def hmz_drivers():
            return [DriverSpec(name="wire", implementation=Wire, reports=self.reports)]

        hmz = Hmz(settings=Settings(**self.settings))
        hmz.plugins.register(SimpleNamespace(hmz_drivers=hmz_drivers), "wire")
        return hmz

    async def run(self, act, *, turns=1, turn_budget=None, body=None, agent="wire", **options):
        """Take `turns` at once, or run `body(agent, ctx)`. Return the run, which has ended."""

        async def all_turns(agent, ctx):
            async def turn():
                return await agent.run("go", session=await agent.spawn(), budget=turn_budget)

            ends = await asyncio.gather(*(turn() for _ in range(turns)), return_exceptions=True)
            for end in ends:
                if isinstance(end, BaseException):
                    raise end

        @flows.flow(
            agents=Agents, envs=flows.EnvCollection, params=flows.FlowParams, resumable=True
        )
        async def trial(task, *, agents, envs, params, ctx):
            return await (body or all_turns)(agents["agent"], ctx)

        options = {"gateway": True, "max_turns": 64} | options
        run = self.hmz(act).run(trial, "go", [agent], observers=[self.seen.append], **options)
        self.current = run
        try:
            await run
        except flows.FlowException:
            if run.status is None:
                raise
        return run

    async def passes(self, act, **options):
        run = await self.run(act, **options)
        assert (run.status, run.error) == ("done", None)
        return run


@pytest.fixture
def bench(sealed):
    return Bench(sealed, Provider(base_url=sealed.model.url, api_key=KEY))


@pytest.fixture(params=list(PATHS))
def dialect(request):
    return request.param


@pytest.fixture
async def provider(bench):
    """Replace the scripted model with `answer(request, writer)`, which writes raw bytes."""
    servers, handlers = [], []

    async def start(answer, path="", ssl=None):
        async def handle(reader, writer):
            handlers.append(asyncio.current_task())
            try:
                head = await reader.readuntil(b"\r\n\r\n")
                first, *lines = head.decode().strip().split("\r\n")
                headers = {
                    name.lower(): value for name, value in (one.split(": ", 1) for one in lines)
                }
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                await answer(SimpleNamespace(line=first, headers=headers, body=body), writer)
            finally:
                writer.close()

        servers.append(await asyncio.start_server(handle, "127.0.0.1", 0, ssl=ssl))
        url = f"http{'s' * bool(ssl)}://127.0.0.1:{servers[-1].sockets[0].getsockname()[1]}"
        bench.provider = Provider(base_url=url + path, api_key=KEY)
        return url

    yield start
    for server in servers:
        server.close()
    for handler in handlers:
        handler.cancel()
    await asyncio.gather(*handlers, return_exceptions=True)
