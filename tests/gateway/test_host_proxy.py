"""The allow-list's proxy. Every server is the test's, on loopback, and lookups are faked."""

import asyncio
import socket
from contextlib import AsyncExitStack
from types import SimpleNamespace

import anyio
import pytest

from hmz.plugins import Host
from hmz_gateway._host_proxy import HostProxy
from hmz_gateway._host_routes import Routes, is_local_address

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: keep-alive\r\n\r\nhi"


@pytest.fixture(autouse=True)
def lookups(monkeypatch):
    """Resolve every name to loopback, and list the names that were asked for."""
    asked, resolve = [], socket.getaddrinfo

    def getaddrinfo(name, *arguments, **options):
        name = name.decode() if isinstance(name, bytes) else name
        asked.append(name)
        return resolve(name if name[0].isdigit() else "127.0.0.1", *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return asked


@pytest.fixture
def far(monkeypatch):
    """Have loopback pass for another machine."""
    monkeypatch.setattr("hmz_gateway._host_routes.is_local_address", lambda address: False)


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
async def server(stack):
    """It answers once it has read `until`, and then sends back whatever else it gets."""
    server = SimpleNamespace(received=[], until=b"\r\n\r\n", answer=OK)

    async def serve(reader, writer):
        server.received.append(await reader.readuntil(server.until))
        writer.write(server.answer)
        server.received.append(await reader.read())
        writer.write(server.received[-1])
        writer.close()

    listener = await stack.enter_async_context(await asyncio.start_server(serve, "127.0.0.1", 0))
    server.port = listener.sockets[0].getsockname()[1]
    return server


@pytest.fixture
def refused():
    return []


@pytest.fixture
def ask(refused):
    """Send a request to a proxy with these hosts and variables, and return all that it answers."""

    async def ask(request, *hosts, **variables):
        routes = Routes.of(map(Host.parse, hosts), variables)
        proxy = HostProxy(routes, lambda host: refused.append(str(host)))
        async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listener:
            port = listener.extra(anyio.abc.SocketAttribute.local_port)
            async with await anyio.connect_tcp("127.0.0.1", port) as client:
                serving = asyncio.create_task(proxy.serve(await listener.listeners[0].accept()))
                await client.send(request.encode())
                await client.send_eof()
                answer = b"".join([chunk async for chunk in client])
                await serving
        return answer.decode()

    return ask


def connect(host):
    return f"CONNECT {host} HTTP/1.1\r\nHost: {host}\r\n\r\n"


def get(url, host="ignored.test"):
    return f"GET {url} HTTP/1.1\r\nHost: {host}\r\nProxy-Connection: keep-alive\r\n\r\n"


async def test_a_tunnel_carries_early_bytes_and_the_end_of_each_direction(ask, server, far):
    server.until, server.answer = b"hello", b"hi "
    answer = await ask(
        connect(f"a.Wiki.test:{server.port}") + "hello!", f"*.wiki.test:{server.port}"
    )
    assert answer == "HTTP/1.1 200 OK\r\n\r\nhi !"


async def test_a_plain_request_names_only_the_host_that_was_checked(ask, server, far):
    host = f"wiki.test:{server.port}"
    answer = await ask(get(f"http://me@{host}/a%20b?c=d", host="other.test"), host)
    assert answer == "HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nhi"
    expected = f"GET /a%20b?c=d HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n"
    assert server.received[0].decode() == expected


async def test_a_body_arrives_whole_and_framed_one_way(ask, server, far):
    host, server.until = f"wiki.test:{server.port}", b"0\r\n\r\n"
    headers = "Host: x\r\nContent-Length: 3\r\nTransfer-Encoding: chunked"
    body = "5\r\nhello\r\n0\r\n\r\n"
    assert (await ask(f"POST http://{host} HTTP/1.1\r\n{headers}\r\n\r\n{body}", host)).endswith(
        "hi"
    )
    assert server.received[0].endswith(body.encode())
    assert b"Content-Length" not in server.received[0]


@pytest.mark.parametrize(
    ("request_text", "host"),
    [
        (connect("other.test:443"), "other.test:443"),
        (connect("wiki.test:22"), "wiki.test:22"),
        (connect("a.wiki.test:443"), "a.wiki.test:443"),
        (connect("code.test:443"), "code.test:443"),
        (connect("notcode.test:443"), "notcode.test:443"),
        (connect("*.code.test:443"), "*.code.test:443"),
        (connect("127.0.0.1:443"), "localhost:443"),
        (get("http://other.test/", host="wiki.test"), "other.test:80"),
        (get("http://wiki.test@other.test/"), "other.test:80"),
    ],
)
async def test_another_host_is_refused_by_name_and_never_looked_up(
    ask, refused, lookups, request_text, host
):
    answer = await ask(request_text, "wiki.test", "*.code.test")
    assert answer.startswith("HTTP/1.1 403 Forbidden")
    assert answer.endswith(f"hmz: refused {host}: it is not among the role's _hosts\n")
    assert (refused, set(lookups) - {"127.0.0.1"}) == ([host], set())


@pytest.mark.parametrize(
    "request_text",
    [get("/path"), get("https://wiki.test/"), connect("wiki.test"), connect("wiki.test:99999")],
)
async def test_a_request_that_is_not_for_a_proxy_is_explained(ask, request_text):
    assert (await ask(request_text, "wiki.test")).startswith("HTTP/1.1 400 Bad Request")


async def test_what_is_not_http_only_closes_the_connection(ask):
    assert await ask("\x05\x01\x00\r\n\r\n", "wiki.test") == ""


async def test_an_allowed_name_that_resolves_to_this_machine_is_refused(ask, server, refused):
    host = f"wiki.test:{server.port}"
    assert "it resolves to 127.0.0.1, a local" in await ask(connect(host), host)
    assert (refused, server.received) == ([host], [])


@pytest.mark.parametrize(
    "address", ["::1", "::ffff:127.0.0.1", "0.0.0.0", "169.254.1.1", "fe80::1"]
)
def test_local_and_link_local_addresses_count_as_local(address):
    assert is_local_address(address)


def test_another_machines_address_is_not_local():
    assert not is_local_address("192.0.2.1")


async def test_an_allowed_host_that_is_down_is_not_called_refused(ask, refused, far):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        host = f"wiki.test:{unused.getsockname()[1]}"
        assert (await ask(connect(host), host)).startswith("HTTP/1.1 502 Bad Gateway")
    assert not refused


async def test_the_users_proxy_gets_a_tunnel_with_its_login(ask, server, lookups):
    server.answer = b"HTTP/1.1 200 Connection established\r\n\r\nhi "
    proxy = f"http://me:p%40ss@127.0.0.1:{server.port}"
    answer = await ask(connect("wiki.test:443") + "there", "wiki.test", HTTPS_PROXY=proxy)
    assert answer == "HTTP/1.1 200 OK\r\n\r\nhi there"
    assert server.received[0].startswith(b"CONNECT wiki.test:443 HTTP/1.1\r\n")
    assert b"Proxy-Authorization: Basic bWU6cEBzcw==\r\n" in server.received[0]
    assert "wiki.test" not in lookups


async def test_the_users_proxy_gets_no_second_request_from_one_connection(ask, server):
    requests = get("http://wiki.test/a") + get("http://other.test/b")
    answer = await ask(requests, "wiki.test", http_proxy=f"127.0.0.1:{server.port}")
    assert answer.endswith("hi")
    assert server.received[0].startswith(b"GET http://wiki.test/a HTTP/1.1\r\nHost: wiki.test\r\n")
    assert b"other.test" not in b"".join(server.received)


async def test_the_users_proxy_is_skipped_for_its_exceptions(ask, server, far):
    host = f"a.wiki.test:{server.port}"
    await ask(get(f"http://{host}/"), host, ALL_PROXY="socks5://127.0.0.1:1", NO_PROXY=".wiki.test")
    assert server.received[0].startswith(b"GET / ")


@pytest.mark.parametrize(
    ("host", "no_proxy", "is_direct"),
    [
        ("192.0.2.1:443", "wiki.test, 192.0.2.0/24", True),
        ("192.0.2.1:443", "192.0.2.128/25", False),
        ("[2001:db8::1]:443", "[2001:db8::1]:443", True),
        ("a.wiki.test:443", "*.Wiki.test", True),
        ("wiki.test:443", "wiki.test:80", False),
        ("notwiki.test:443", "wiki.test", False),
        ("wiki.test:443", "*", True),
    ],
)
def test_no_proxy_takes_networks_wildcards_and_ports(host, no_proxy, is_direct):
    routes = Routes.of((), {"HTTPS_PROXY": "127.0.0.1:1", "NO_PROXY": no_proxy})
    assert (routes.proxy_for(Host.parse(host), "https") is None) == is_direct


async def test_a_proxy_that_refuses_or_speaks_socks_is_named_without_its_login(ask, server):
    server.answer = b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n"
    for scheme, reason in (("http", "your proxy answered 407"), ("socks5", "not an http://")):
        proxy = f"{scheme}://me:secret@127.0.0.1:{server.port}"
        answer = await ask(connect("wiki.test:443"), "wiki.test", https_proxy=proxy)
        assert (answer[9:12], reason in answer, "secret" in answer) == ("502", True, False)
