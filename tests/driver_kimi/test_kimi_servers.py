import asyncio
import os
import signal

import psutil
import pytest

from hmz.flows import Budget, KimiCodeAgent, Permission, PermissionKind
from hmz_testkit.conformance import tool

pytestmark = pytest.mark.real

SERVER = "[[bash: echo $PPID]]"


@pytest.fixture(autouse=True)
def installed(sealed):
    sealed.require("kimi")


async def server_of(kimi, agent, session=None, **options):
    await agent.run(SERVER, session=session or await agent.spawn(), **options)
    return int(kimi.seen("tool_finished", "output")[-1])


async def until_gone(pid):
    async with asyncio.timeout(60):
        while psutil.pid_exists(pid):
            await asyncio.sleep(0.1)


async def test_a_server_is_shared_until_it_is_stale_or_dead(kimi, sealed):
    async def work(agent, workspace):
        first = await server_of(kimi, agent)
        assert await server_of(kimi, agent) == first

        (sealed.project / "AGENTS.md").write_text("Beware of the orca.")
        kept = await agent.spawn()
        second = await server_of(kimi, agent, kept)
        assert sealed.model.agent_requests[-1].mentions("Beware of the orca.")
        await until_gone(first)

        os.kill(second, signal.SIGKILL)
        await until_gone(second)
        assert await agent.run("[[say: back]]", session=kept) == "back"
        assert sealed.model.agent_requests[-1].mentions(SERVER)

    await kimi(work)


async def test_idle_servers_go_but_the_one_a_loop_returns_to_stays(kimi):
    async def work(agent, workspace):
        usual, passing = {await server_of(kimi, agent)}, []
        for name in ("one", "two"):
            usual.add(await server_of(kimi, agent))
            elsewhere = await workspace.derive_subdir(subdir=name)
            passing.append(await server_of(kimi, agent, env=elsewhere))
        await until_gone(passing[0])
        assert usual == {await server_of(kimi, agent)}

    await kimi(work)


async def test_a_session_changes_skills_and_back_and_is_billed_once(kimi, sealed, monkeypatch):
    home = (sealed.home / ".kimi-code").rename(sealed.home / "elsewhere")
    monkeypatch.setenv("KIMI_CODE_HOME", str(home))
    settings = (home / "config.toml").read_text().replace('"kimi-k2.5"', '"mine"', 2)
    (home / "config.toml").write_text(settings)
    skill = tool("Skill", skill="ice-fishing")
    subagent = {"description": "Count", "prompt": "Count the seals."}

    class Skilled(KimiCodeAgent):
        _skills = ("ice-fishing",)

    async def work(agent, workspace):
        session, plain = await agent.spawn(), agent.derive(skills=())
        await plain.run(f"{skill} {tool('Agent', **subagent)} Beluga.", session=session)
        assert not sealed.model.agent_requests[-1].mentions("Cut a round hole.")
        await agent.run(f"{tool('Agent', **subagent, resume='agent-0')} {skill}", session=session)
        assert sealed.model.agent_requests[-1].mentions("Cut a round hole.")
        assert sealed.model.agent_requests[-1].mentions("now available: How to fish through ice.")
        await plain.run("[[input: 100]] [[cached: 60]] [[say: ok]]", session=session)
        assert sealed.model.agent_requests[-1].mentions("Beluga.")
        assert sealed.model.agent_requests[-1].mentions("ice-fishing is no longer available")
        assert sealed.model.agent_requests[-1].mentions("Cut a round hole.")

    await kimi(work, role=Skilled, budget=Budget(cost=1))
    requests = sealed.model.agent_requests
    assert len([one for one in requests if "Count the seals." in one.prompts[0]]) >= 2
    assert kimi.seen("spent", "output_tokens") == [10] * len(requests)
    assert kimi.seen("spent", "input_tokens")[-1] == 40
    assert kimi.seen("spent", "cache_read_tokens")[-1] == 60
    assert set(kimi.seen("spent", "model")) == {"kimi-k2.5"}
    assert (home / "config.toml").read_text() == settings
    assert not (sealed.home / ".kimi-code").exists()


async def test_nothing_wakes_a_session_after_its_turn(kimi, sealed):
    class Narrow(KimiCodeAgent):
        _permission = Permission(user=PermissionKind.NONE, system=PermissionKind.NONE)

    async def work(agent, workspace):
        session = await agent.spawn()
        later = tool("Bash", command="touch later", description="Later", run_in_background=True)
        await agent.run(f"{later} [[bash: touch now]]", session=session)
        assert [path.name for path in sealed.project.glob("[a-z]*")] == ["now"]

        sealed.model.default_script = give_up = tool("UpdateGoal", status="blocked")
        await agent.run(f"/goal {'Fly high. ' * 500}{give_up}", session=session)
        assert any("goal not met" in text for text in kimi.seen("notice", "text"))
        sealed.model.default_script = finish = tool("UpdateGoal", status="complete")
        await agent.run(f"/goal Walk. {finish}", session=session)
        return session.usage.output_tokens

    assert await kimi(work, role=Narrow) == sealed.model.output_tokens
