import asyncio

import psutil
import pytest

from hmz.flows import HarnessUnrecoverable, Tool
from hmz.plugins import events
from hmz_testkit.conformance import CliUnderTest, DriverHarness

pytestmark = pytest.mark.real

RING = "[[tool: mcp__hmz__ring {}]]"


async def test_each_session_keeps_its_tools_beside_a_newer_one_and_after_losing_them(sealed):
    harness = DriverHarness(CliUnderTest("kimi"), sealed)
    tools = [Tool("ring", "Rings.", lambda: "rung")]
    async with harness.running(attributes={"_tools": tools}) as live:
        await asyncio.gather(live.turn(RING), live.turn(RING, await live.agent.spawn()))
        children = psutil.Process().children(recursive=True)
        relays = [one for one in children if "client.py" in str(one.as_dict(["cmdline"]))]
        assert len(relays) == 2
        for relay in relays:
            relay.kill()
        # Kimi reaps them, and so knows that they have gone.
        await asyncio.to_thread(psutil.wait_procs, relays)
        await live.turn(RING)
    assert [one.output for one in harness.seen(events.ToolFinished)] == ["rung"] * 3


async def test_instructions_that_kimi_would_ignore_are_refused(sealed):
    harness = DriverHarness(CliUnderTest("kimi"), sealed)
    async with harness.running(attributes={"_instructions": "é" * 17_000}) as live:
        with pytest.raises(HarnessUnrecoverable, match="at most 32 KiB"):
            await live.turn("Hello.")
