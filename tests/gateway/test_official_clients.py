"""The providers' own Python clients, as agents of the gateway."""

import pytest

from hmz import flows

pytestmark = pytest.mark.slow


def client_for(dialect, endpoint):
    """Return a function that streams or fetches a script's reply, and the library's errors."""
    options = {"api_key": endpoint.token, "max_retries": 0, "timeout": 60}
    if dialect == "messages":
        import anthropic

        client = anthropic.AsyncAnthropic(base_url=endpoint.base_url, **options)
        tools = [{"name": "Bash", "input_schema": {"type": "object"}}]

        async def ask(script, stream):
            messages = [{"role": "user", "content": script}]
            request = {"model": "m", "max_tokens": 64_000, "messages": messages, "tools": tools}
            if not stream:
                return (await client.messages.create(**request)).content[0].text
            async with client.messages.stream(**request) as reply:
                return await reply.get_final_text()

        return ask, client, anthropic

    import openai

    client = openai.AsyncOpenAI(base_url=f"{endpoint.base_url}/v1", **options)

    async def respond(script, stream):
        tools = [{"type": "function", "name": "Bash", "parameters": {}}]
        reply = await client.responses.create(model="m", input=script, tools=tools, stream=stream)
        return ([one async for one in reply][-1].response if stream else reply).output_text

    async def chat(script, stream):
        reply = await client.chat.completions.create(
            model="m",
            messages=[{"role": "user", "content": script}],
            tools=[{"type": "function", "function": {"name": "Bash"}}],
            stream=stream,
        )
        if not stream:
            return reply.choices[0].message.content
        return "".join([one.choices[0].delta.content or "" async for one in reply])

    return respond if dialect == "responses" else chat, client, openai


async def test_replies_arrive_a_cut_one_is_an_error_and_so_is_a_refusal(bench, dialect):
    clients = []

    async def act(cli):
        clients.append(client_for(dialect, cli.setup.endpoint))

    async def body(agent, ctx):
        session = await agent.spawn()
        await agent.run("go", session=session)
        [(ask, client, library)] = clients
        async with client:
            for stream in (True, False):
                assert await ask("[[tokens: 2000]] [[say: héllo]]", stream) == "héllo"
            with pytest.raises(Exception, match=r"incomplete chunked read|Connection error"):
                await ask("[[tokens: 2000]]", True)
            with pytest.raises(library.BadRequestError, match=r"of its \$0.05 max cost"):
                await ask("hello", True)
        await agent.run("go", session=session)

    run = await bench.run(act, body=body, max_cost=0.05)
    assert isinstance(run.error, flows.CostExceeded)
    assert run.usage.output_tokens == bench.served_tokens == 5000
    assert all(bench.provider.api_key in str(one.headers) for one in bench.model.requests)
