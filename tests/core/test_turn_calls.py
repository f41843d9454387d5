import asyncio
from functools import partial
from types import SimpleNamespace

from hmz.plugins import TURN_STOPPED, TurnCalls

SERVICES = SimpleNamespace(spawn=asyncio.create_task)


async def test_a_question_is_answered_until_the_turn_ends_and_then_cancelled():
    calls, began, ended = TurnCalls(SERVICES), asyncio.Event(), asyncio.Event()

    async def hook():
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    assert await calls.ask(partial(asyncio.sleep, 0, "no")) == "no"
    assert await calls.ask(partial(asyncio.sleep, 0)) is None
    asking = asyncio.create_task(calls.ask(hook))
    await began.wait()
    calls.end()
    assert (await asking, ended.is_set()) == (TURN_STOPPED, True)
    assert await calls.ask(partial(asyncio.sleep, 0)) == TURN_STOPPED


async def test_reports_keep_their_order_and_are_waited_for():
    calls, heard = TurnCalls(SERVICES), []

    async def report(word, pauses):
        for _ in range(pauses):
            await asyncio.sleep(0)
        heard.append(word)

    calls.tell(partial(report, "started", 5))
    calls.tell(partial(report, "stopped", 0))
    await calls.join()
    assert heard == ["started", "stopped"]
