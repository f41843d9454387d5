"""hmz's MCP server, through its socket and relay, with the official client."""

import asyncio
from contextlib import suppress

import pytest
from pydantic import BaseModel

from hmz import flows
from hmz.plugins import TOOL_SERVER, Answer, Conversation, Driver, DriverSpec, hookimpl
from hmz.sdk import Hmz, Settings


class Tree(BaseModel):
    name: str
    children: list["Tree"] = []


@pytest.mark.slow
async def test_the_official_client_lists_calls_and_cancels(project, define):
    import mcp

    began, cancelled = asyncio.Event(), asyncio.Event()

    async def wait():
        """Waits."""
        began.set()
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        cancelled.set()

    class Role(flows.Agent, flows.ToolsAgentMixin):
        _tools = (flows.Tool("echo", "Echoes.", lambda tree: tree.name, Tree), wait)

    async def use(client):
        echo, _ = (await client.list_tools()).tools
        assert (echo.name, echo.description) == ("echo", "Echoes.")
        assert list(echo.input_schema["properties"]) == ["name", "children"]
        waiting = asyncio.create_task(client.call_tool("wait"))
        await began.wait()
        long = "é\n" * 400_000
        result = await client.call_tool("echo", {"name": long})
        assert (result.is_error, result.content[0].text == long) == (False, True)
        for name, text in (("echo", "name: Field required"), ("ecko", "did you mean 'echo'")):
            result = await client.call_tool(name, {})
            assert result.is_error
            assert text in result.content[0].text
        with pytest.raises(mcp.MCPError, match="does not serve prompts/list"):
            await client.list_prompts()
        waiting.cancel()
        await cancelled.wait()

    class Client(Driver, Conversation):
        async def open(self, setup, machine):
            self.server = setup.mcp_servers[TOOL_SERVER]
            return self

        async def turn(self, prompt, listener):
            (command, *args), env = self.server.command, dict(self.server.variables)
            server = mcp.StdioServerParameters(command=command, args=args, env=env)
            async with mcp.Client(server) as client:
                await use(client)
            return Answer("checked")

    class Plugin:
        @hookimpl
        def hmz_drivers(self):
            return [DriverSpec(name="mcp", implementation=Client, mixins=[flows.ToolsAgentMixin])]

    @define(agents={"agent": Role})
    async def checking(agent):
        return await agent.run("go", session=await agent.spawn())

    hmz = Hmz(settings=Settings())
    hmz.plugins.register(Plugin(), "mcp")
    assert await hmz.run(checking, "go", ["mcp"], budget=flows.Budget(duration=120)) == "checked"
