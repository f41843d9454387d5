import asyncio
from types import SimpleNamespace

import pytest

from hmz.flows import HarnessKilled, HarnessMissing
from hmz.plugins import ServerPool, failure_to_start, one_line


class Server:
    def __init__(self):
        self.failure, self.is_worn, self.closings = None, False, 0
        self.started = asyncio.Event()
        self.started.set()

    async def ready(self):
        await self.started.wait()
        if self.failure:
            raise self.failure

    async def is_worn_out(self):
        return self.is_worn

    async def aclose(self):
        self.closings += 1


@pytest.fixture
def pool():
    return ServerPool(SimpleNamespace(spawn=asyncio.create_task), most_idle=2)


async def visit(pool, key):
    server = await pool.take(key, Server)
    pool.give_back(server)
    return server


async def test_a_worn_out_server_serves_its_sessions_and_gets_no_more(pool):
    old = await pool.take("a", Server)
    assert await visit(pool, "a") is old
    old.is_worn = True
    new = await pool.take("a", Server)
    assert list(pool) == [old, new]
    pool.give_back(old)
    assert list(pool) == [new]
    await pool.aclose()
    pool.give_back(new)
    assert (old.closings, new.closings, list(pool)) == (1, 1, [])


async def test_the_latest_idle_server_is_kept_with_the_most_visited(pool):
    servers = {key: await visit(pool, key) for key in "aaabbcd"}
    assert list(pool) == [servers["a"], servers["d"]]


async def test_a_server_that_failed_or_was_not_waited_for_is_not_left_in_use(pool):
    failed, slow = Server(), Server()
    failed.failure = HarnessMissing("no")
    with pytest.raises(HarnessMissing):
        await pool.take("a", lambda: failed)
    slow.started.clear()
    waiting = asyncio.create_task(pool.take("a", lambda: slow))
    await asyncio.sleep(0)
    waiting.cancel()
    await asyncio.wait([waiting])
    slow.is_worn = True
    await visit(pool, "a")
    await asyncio.sleep(0)
    assert (failed.closings, slow.closings) == (1, 1)


@pytest.mark.parametrize(
    ("status", "kind"),
    [(0, HarnessMissing), (1, HarnessMissing), (-9, HarnessKilled), (137, HarnessKilled)],
)
async def test_an_early_exit_is_retried_only_after_a_signal(status, kind):
    process = SimpleNamespace(wait=lambda: asyncio.sleep(0, status))
    assert type(await failure_to_start(process, HarnessKilled("it ended"))) is kind


def test_a_complaint_loses_its_lines_colours_and_credentials():
    complaint = "\x1b[31mcannot reach\n  https://me:secret@proxy/v1\x1b[0m"
    assert one_line(complaint) == "cannot reach https://proxy/v1"
