import asyncio
import os

import anyio
import pytest


@pytest.fixture
async def forwarded(machine):
    connections = asyncio.Queue()
    return await machine.forward(connections.put_nowait), connections


async def read_all(stream):
    return b"".join([chunk async for chunk in stream])


async def test_bytes_cross_in_both_directions_and_each_can_end_alone(forwarded):
    forward, connections = forwarded
    data = os.urandom(1 << 20)
    async with await anyio.connect_unix(forward.path) as client, await connections.get() as server:
        for sender, receiver in ((client, server), (server, client)):
            received = asyncio.create_task(read_all(receiver))
            await sender.send(data)
            await sender.send_eof()
            assert await received == data


async def test_a_client_that_leaves_without_reading_ends_only_its_own_stream(forwarded, machine):
    forward, connections = forwarded
    async with await anyio.connect_unix(forward.path):
        server = await connections.get()
        await server.send(b"unread")
    assert await read_all(server) == b""
    with pytest.raises(anyio.BrokenResourceError):
        await server.send(b"more")
    await server.aclose()
    assert (await machine.run([forward.python, "-c", "print(1)"], cwd="/")).stdout == b"1\n"
    assert forward.is_open


async def test_closing_removes_the_socket(forwarded, eventually):
    forward, _ = forwarded
    await forward.aclose()
    assert not forward.is_open
    await eventually(lambda: not os.path.exists(forward.path))


async def test_it_ends_with_the_connection_to_the_machine(forwarded, machine, eventually):
    forward, connections = forwarded
    async with await anyio.connect_unix(forward.path):
        server = await connections.get()
        machine.end_processes_threadsafe()
        assert await read_all(server) == b""
    await eventually(lambda: not forward.is_open)
