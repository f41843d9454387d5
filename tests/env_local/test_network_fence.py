"""A process in a network of its own. Every server here is the test's, on loopback."""

import asyncio
import os
import socket
import sys
from contextlib import AsyncExitStack

import pytest

from hmz.flows import EnvUnavailable, Permission
from hmz.plugins import Fence, communicate

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has namespaces")

UNFENCED = Permission(user="all", system="all")
# Each starts the supervisor in namespaces of the test's own, where it can make no more.
FORBID = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"'
WITHOUT_NAMESPACES = ("unshare", "-Ur", "sh", "-c", FORBID, "sh")
LOOPBACK_UP = (
    "import fcntl, socket, struct;"
    "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 1))"
)
OFFLINE = ("unshare", "-Urn", "sh", "-c", f'{sys.executable} -c "{LOOPBACK_UP}" && {FORBID}', "sh")
OWN_SERVERS = """
import socket
for family, host in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
    server = socket.create_server((host, 0), family=family)
    socket.create_connection(server.getsockname()[:2])
print("routes:", open("/proc/net/route").readlines()[1:])
"""


@pytest.fixture
async def box(box):
    try:
        await box.check_network_fence()
    except EnvUnavailable as error:
        pytest.skip(str(error))
    return box


@pytest.fixture
async def echo_server():
    """Return a function that starts a server, which sends back what it gets, and gives its port."""

    async def echo(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
        writer.close()

    async def start(host="127.0.0.1"):
        server = await stack.enter_async_context(await asyncio.start_server(echo, host, 0))
        return server.sockets[0].getsockname()[1]

    async with AsyncExitStack() as stack:
        yield start


async def output(box, script, *ports, permission=None):
    fence = Fence(permission or Permission(), str(box.work), ports=ports)
    process = await box.start(["bash", "-c", script], cwd=str(box.work), fence=fence)
    done = await communicate(process, b"", 60, script)
    return (done.stdout + done.stderr).decode().strip()


def connect(port):
    return f"(exec 3<>/dev/tcp/127.0.0.1/{port}) 2>/dev/null && echo reached || echo refused"


@pytest.mark.parametrize("permission", [Permission(), UNFENCED], ids=["default", "all"])
async def test_only_the_named_ports_answer(box, echo_server, permission):
    named, other = await echo_server(), await echo_server()
    script = f"{connect(named)}; {connect(other)}"
    assert await output(box, script, named, permission=permission) == "reached\nrefused"
    assert await output(box, script, permission=permission) == "refused\nrefused"


async def test_it_has_only_loopback_where_its_own_servers_work(box):
    await box.write(f"{box.work}/servers.py", OWN_SERVERS.encode())
    assert await output(box, "/usr/bin/python3 servers.py") == "routes: []"


async def test_it_keeps_its_user_and_its_file_fence(box):
    script = "id -u; touch made /tmp/$$.$RANDOM.made && rm /tmp/$$.*.made; touch ../private"
    uid, refusal = (await output(box, script)).splitlines()
    assert int(uid) == (box.user or os.geteuid()) == (box.work / "made").stat().st_uid
    assert "../private" in refusal


@pytest.mark.parametrize("user", [None])
async def test_root_keeps_other_users_files_and_has_no_power_over_the_machines_network(box):
    if os.geteuid():
        pytest.skip("it needs root")
    os.chown(box.work / "file", 1234, 1234)
    (box.work / "file").chmod(0o600)
    assert await output(box, "echo more >> file; stat -c %u file") == "1234"
    outer = os.readlink("/proc/self/ns/user")
    assert await output(box, "readlink /proc/self/ns/user", permission=UNFENCED) != outer


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
async def test_a_machines_port_carries_much_data_and_the_end_of_it(box, echo_server, host):
    port = await echo_server(host)
    client = f"""
import socket, threading
server, data = socket.create_connection(("localhost", {port})), bytes(range(256)) * 40000
threading.Thread(target=lambda: (server.sendall(data), server.shutdown(socket.SHUT_WR))).start()
print(server.makefile("rb").read() == data)
"""
    await box.write(f"{box.work}/client.py", client.encode())
    assert await output(box, "/usr/bin/python3 client.py", port) == "True"


async def test_a_named_port_that_nothing_serves_closes_the_connection(box):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
        assert await output(box, f"wc -c < /dev/tcp/127.0.0.1/{port}", port) == "0"


async def test_a_fenced_only_port_answers_nowhere_else(box):
    connections = asyncio.Queue()
    port = (await box.forward_port(connections.put_nowait, fenced_only=True)).port
    assert (await box.run(connect(port), cwd="/")).stdout == b"refused\n"
    assert await output(box, connect(port)) == "refused"
    assert await output(box, connect(port), port) == "reached"
    await (await connections.get()).aclose()
    assert connections.empty()


async def test_the_supervisor_keeps_no_socket_of_a_process_that_has_ended(box, eventually):
    supervisor = (await box.run("cut -d' ' -f4 /proc/$PPID/stat", cwd="/")).stdout.decode().strip()

    def sockets():
        with os.scandir(f"/proc/{supervisor}/fd") as entries:
            return {entry.name for entry in entries}

    before = sockets()
    await output(box, connect(1), 1, 2, 3)
    await eventually(lambda: sockets() <= before)


@pytest.mark.parametrize("user", [None])
async def test_a_machine_without_namespaces_says_what_to_enable_and_starts_nothing(box, boxes):
    if [name for _, name in socket.if_nameindex()] == ["lo"]:
        pytest.skip("this machine has no network")
    box = await boxes.open(launcher=WITHOUT_NAMESPACES)
    for attempt in (box.check_network_fence, lambda: output(box, "touch made")):
        with pytest.raises(EnvUnavailable, match=r"sysctl -w user\.max_user_namespaces=15000"):
            await attempt()
    assert not (box.work / "made").exists()


@pytest.mark.parametrize("user", [None])
async def test_a_machine_with_only_loopback_needs_no_namespaces(box, boxes):
    box = await boxes.open(launcher=OFFLINE)
    await box.check_network_fence()
    connections = asyncio.Queue()
    port = (await box.forward_port(connections.put_nowait, fenced_only=True)).port
    assert await output(box, connect(port), port) == "reached"
    await (await connections.get()).aclose()
