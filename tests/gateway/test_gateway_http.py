"""What reaches the provider, and what comes back."""

import asyncio
import base64
import json
import ssl
from contextlib import closing, suppress
from dataclasses import replace

import httpx
import pytest
import trustme

from hmz import flows

STREAM = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nrequest-id: 7\r\n\r\n"
START = b'data: {"type":"message_start","message":{"usage":{"input_tokens":3}}}\r\n\r\n: ping\n\n'
END = (
    b'event: message_delta\ndata: {"type":"message_delta","delta":{"stop_reason":"end_turn"},\n'
    b'data: "usage":{"input_tokens":null,"output_tokens":9}}\n\ndata: {"type":"message_stop"}\n\n'
)
BODY = '{ "model":"m",\n "max_tokens" : 128000, "x": [1.0, "é\\u00e9", {"max_tokens": 1}] }\n'


async def whole(request, writer):
    writer.write(STREAM + START + END)


@pytest.mark.parametrize(("max_cost", "limit"), [(100, "128000"), (0.5, "16000")])
async def test_bytes_pass_unchanged_and_unbuffered(bench, provider, max_cost, limit):
    has_start, requests = asyncio.Event(), []

    async def answer(request, writer):
        requests.append(request)
        writer.write(STREAM + START)
        await has_start.wait()
        for byte in END:
            writer.write(bytes([byte]))
            await asyncio.sleep(0)

    async def act(cli):
        headers, received = {"anthropic-beta": "one,two"}, b""
        path = "/v1/messages?beta=true"
        async with cli.http.stream("POST", path, content=BODY, headers=headers) as reply:
            async for chunk in reply.aiter_raw():
                if (received := received + chunk) == START:
                    has_start.set()
        assert (received, reply.headers["request-id"]) == (START + END, "7")

    url = await provider(answer, "/tenant/?version=2")
    assert (await bench.passes(act, max_cost=max_cost)).usage.output_tokens == 9
    [request] = requests
    assert request.line == "POST /tenant/v1/messages?version=2&beta=true HTTP/1.1"
    assert request.body == BODY.replace("128000", limit).encode()
    assert request.headers["anthropic-beta"] == "one,two"
    assert request.headers["host"] == url.removeprefix("http://")


@pytest.mark.parametrize("ping", [b": ping", b'event: ping\ndata: {"type":"ping"}'])
async def test_a_ping_does_not_release_the_end_of_a_part_that_was_cut(bench, provider, ping):
    received = bytearray()

    async def answer(request, writer):
        cut = END.replace(b"end_turn", b"max_tokens").replace(b":9", b":16000")
        writer.write(STREAM + START + b'data: {"type":"content_block_stop"}\n\n%b\n\n' % ping + cut)

    async def act(cli):
        async with cli.http.stream("POST", "/v1/messages", content=BODY) as reply:
            with suppress(httpx.RemoteProtocolError):
                async for chunk in reply.aiter_raw():
                    received.extend(chunk)

    await provider(answer)
    assert isinstance((await bench.run(act, max_cost=0.5)).error, flows.HarnessDropped)
    assert received == START + ping + b"\n\n"


async def test_a_token_works_only_for_its_own_open_session(bench):
    clis, key = [], bench.provider.api_key

    async def act(cli):
        clis.append(cli)

    async def post(url, **headers):
        async with httpx.AsyncClient(trust_env=False, verify=False) as http:
            body = clis[0].body("messages", "hello")
            return (await http.post(f"{url}/v1/messages", json=body, headers=headers)).status_code

    async def body(agent, ctx):
        sessions = [await agent.spawn(), await agent.spawn()]
        for session in sessions:
            await agent.run("go", session=session)
        own, other = (cli.setup.endpoint for cli in clis)
        assert await post(own.base_url) == 401
        assert await post(own.base_url, authorization=f"Bearer {other.token}") == 401
        assert await post(own.base_url.rpartition("/")[0], authorization=own.token) == 401
        assert await post(own.base_url, authorization=f"Bearer {own.token}") == 200
        assert await post(own.base_url, **{"api-key": own.token}) == 200

    await bench.passes(act, body=body)
    first, second = bench.model.requests
    assert (first.headers["authorization"], second.headers["api-key"]) == (f"Bearer {key}", key)


@pytest.mark.parametrize("has_key", [True, False])
async def test_providers_keys_are_unset_and_other_secrets_are_not(bench, has_key):
    bench.sealed.export(GROQ_API_KEY="a", STRIPE_API_KEY="b", CLAUDE_CODE_OAUTH_TOKEN="c")
    bench.settings["accounts"] = {"work": {"MINE": f"Bearer {bench.provider.api_key}"}}
    bench.provider = bench.provider if has_key else replace(bench.provider, api_key=None)

    async def act(cli):
        unset = cli.setup.unset_variables
        assert {"GROQ_API_KEY", "OPENAI_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"} <= unset
        assert ("MINE" in unset, "STRIPE_API_KEY" in unset) == (has_key, False)

    await bench.passes(act, agent="wire@work")


async def test_what_cannot_be_metered_is_not_sent(bench):
    async def act(cli):
        post, good = cli.http.post, cli.body("messages", "hello")
        for path in ("/v1/messages/batches", "/v1/images/generations", "/v1/models/%2e%2e/files"):
            assert (await post(path, json=good)).status_code == 404
        assert (await cli.http.get("/v1/files")).status_code == 404
        assert (
            await cli.http.get("/v1/responses", headers={"upgrade": "websocket"})
        ).status_code == 426
        packed = await post("/v1/messages", json=good, headers={"content-encoding": "zstd"})
        assert packed.status_code == 415
        twice = '{"model":"m","max_tokens":1,"max_tokens":9}'
        for text in ("", "[]", "{}", twice, '{"model":"m"} x', b"\xff", '{"a":' + "[" * 10**5):
            assert (await post("/v1/messages", content=text)).status_code == 400
        for dialect, members in [
            ("messages", {"max_tokens": "9"}),
            ("messages", {"max_tokens": 0}),
            ("messages", {"model": 3}),
            ("responses", {"background": True}),
            ("chat", {"n": 2}),
            ("chat", {"stream_options": 3}),
        ]:
            refused = await cli.ask("hello", dialect, **members)
            assert "cannot be metered" in refused.json()["error"]["message"]
        assert not bench.model.requests
        assert (await cli.http.get("/v1/models")).is_success
        assert (await post("/v1/messages/count_tokens", json=good)).json()["input_tokens"] == 100

    assert (await bench.passes(act, max_cost=1)).usage.cost == 0


async def test_an_offline_role_cannot_have_its_provider_use_the_web(bench, monkeypatch):
    # Not every machine can cut off the network as well.
    monkeypatch.setattr("hmz_gateway._hook.GatewayHook.connects_offline", lambda *_: False)
    image = {"type": "image", "source": {"type": "url", "url": f"{bench.model.url}/a.png"}}

    async def act(cli):
        for members in (
            {"tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}]},
            {"mcp_servers": [{"url": bench.model.url}]},
            {"messages": [{"role": "user", "content": [image]}]},
        ):
            assert "may not" in (await cli.ask("hello", **members)).json()["error"]["message"]
        assert (await cli.ask("hello")).is_success

    async def body(agent, ctx):
        offline = agent.derive(permission=flows.Permission(online=flows.PermissionKind.NONE))
        await offline.run("go", session=await offline.spawn())

    await bench.passes(act, body=body)
    assert len(bench.model.requests) == 1


async def test_errors_pass_without_the_key_and_a_redirect_does_not(bench, provider):
    statuses = iter([b"429 Slow", b"307 Moved"])

    async def answer(request, writer):
        headers = f"retry-after: 4\r\nlocation: {bench.model.url}/v1/messages\r\n\r\n".encode()
        writer.write(b"HTTP/1.1 %b\r\n%bbad key " % (next(statuses), headers))
        writer.write(request.headers["x-api-key"].encode())

    async def act(cli):
        reply = await cli.ask("hello")
        assert (reply.status_code, reply.headers["retry-after"]) == (429, "4")
        assert reply.text == f"bad key {cli.setup.endpoint.token}"
        assert "redirects elsewhere" in (await cli.ask("hello")).text

    await provider(answer)
    assert (await bench.passes(act, max_cost=0.1)).usage.cost == 0
    assert not bench.model.requests


async def test_a_key_that_ends_in_a_newline_is_hidden_too(bench, provider):
    async def answer(request, writer):
        writer.write(b"HTTP/1.1 401 No\r\n\r\nbad key " + request.headers["x-api-key"].encode())

    async def act(cli):
        assert (await cli.ask("hello")).text == f"bad key {cli.setup.endpoint.token}"
        assert "MINE" in cli.setup.unset_variables

    await provider(answer)
    bench.settings["accounts"] = {"work": {"MINE": bench.provider.api_key}}
    bench.provider = replace(bench.provider, api_key=f"{bench.provider.api_key}\n")
    await bench.passes(act, agent="wire@work")


async def test_usage_that_only_the_gateway_asked_for_is_kept_from_the_client(bench, provider):
    text = b'data: {"choices":[{"delta":{"content":"hi"},"finish_reason":"stop"}]}\n\n'
    usage = b'data: {"choices":[],"usage":{"prompt_tokens":5,"completion_tokens":8}}\n\n'

    async def answer(request, writer):
        assert json.loads(request.body)["stream_options"] == {"include_usage": True}
        writer.write(STREAM + text + usage + b"data: [DONE]\n\n")

    async def act(cli):
        assert usage not in (await cli.ask("hello", "chat")).content
        assert (
            usage
            in (await cli.ask("hello", "chat", stream_options={"include_usage": True})).content
        )

    await provider(answer)
    assert (await bench.passes(act)).usage.output_tokens == 16


async def test_a_reply_that_never_ends_is_charged_an_estimate(bench, provider, monkeypatch):
    monkeypatch.setattr("hmz_gateway._session_gateway._CLOSING_SECONDS", 0.05)
    delta = {"type": "content_block_delta", "delta": {"type": "text_delta", "text": "word" * 250}}

    async def answer(request, writer):
        writer.write(STREAM + START + f"data: {json.dumps(delta)}\n\n".encode())
        await asyncio.Event().wait()

    async def act(cli):
        async with cli.http.stream("POST", "/v1/messages", content=BODY) as reply:
            async for line in reply.aiter_lines():
                if "word" in line:
                    break

    await provider(answer)
    assert (await bench.passes(act)).usage.output_tokens == 250


async def test_a_reply_that_ends_in_the_providers_error_frees_its_reservation(bench, provider):
    async def answer(request, writer):
        writer.write(STREAM + START + b'data: {"type":"error","error":{"type":"overloaded"}}\n\n')

    async def act(cli):
        for _ in range(3):
            assert "overloaded" in (await cli.ask("hello")).text

    await provider(answer)
    await bench.passes(act, max_cost=0.1)


async def test_the_users_proxy_is_used_unless_the_provider_is_exempt(bench, provider):
    proxied, direct = [], bench.provider

    async def answer(request, writer):
        proxied.append(request)
        await whole(request, writer)

    proxy = (await provider(answer)).replace("//", "//me:p%40ss@")
    bench.provider = direct
    bench.settings["accounts"] = {"work": {"http_proxy": proxy, "no_proxy": "example.test"}}
    await bench.passes(lambda cli: cli.ask("hello"), agent="wire@work")
    bench.settings["accounts"]["work"]["no_proxy"] = "example.test, 127.0.0.0/8"
    await bench.passes(lambda cli: cli.ask("hello"), agent="wire@work")
    [request] = proxied
    assert request.line == f"POST {direct.base_url}/v1/messages HTTP/1.1"
    assert base64.b64decode(request.headers["proxy-authorization"].split()[1]) == b"me:p@ss"
    assert len(bench.model.requests) == 1


async def test_a_private_authority_is_trusted_only_if_the_user_named_it(bench, provider, tmp_path):
    authority, context, replies = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    authority.issue_cert("127.0.0.1").configure_cert(context)
    await provider(whole, ssl=context)

    async def act(cli):
        replies.append(await cli.ask("hello"))

    assert (await bench.passes(act, max_cost=0.1)).usage.cost == 0
    bench.sealed.export(NODE_EXTRA_CA_CERTS=str(tmp_path / "ca.pem"))
    refused = await bench.run(act)
    assert (refused.status, "NODE_EXTRA_CA_CERTS names" in str(refused.error)) == ("refused", True)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    await bench.passes(act)
    assert [one.status_code for one in replies] == [502, 200]
    assert "CERTIFICATE_VERIFY_FAILED" in replies[0].text


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
async def test_tls_goes_through_a_proxys_tunnel(bench, provider, tmp_path, scheme):
    authority, context, asked = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    port = int((await provider(whole, ssl=context)).rpartition(":")[2])

    async def copy(reader, writer):
        with closing(writer), suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)

    async def tunnel(reader, writer):
        if scheme == "socks5":
            await reader.readexactly(3)
            writer.write(b"\5\0")
            asked.append(int.from_bytes((await reader.readexactly(10))[-2:]))
            writer.write(b"\5\0\0\1" + bytes(6))
        else:
            asked.append(int((await reader.readuntil(b"\r\n\r\n")).split()[1].split(b":")[1]))
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    tls = context if scheme == "https" else None
    with closing(await asyncio.start_server(tunnel, "127.0.0.1", 0, ssl=tls)) as server:
        proxy = f"{scheme}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        bench.sealed.export(https_proxy=proxy, SSL_CERT_FILE=str(tmp_path / "ca.pem"))
        bench.sealed.unset("no_proxy", "NO_PROXY")
        run = await bench.passes(lambda cli: cli.ask("hello"))
    assert (asked, run.usage.output_tokens) == ([port], 9)


async def test_a_base_url_that_is_not_one_refuses_the_run(bench):
    bench.provider = replace(bench.provider, base_url="localhost:80")
    run = await bench.run(None)
    assert (run.status, "base URL is not a URL" in str(run.error)) == ("refused", True)
