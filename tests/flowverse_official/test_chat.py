import asyncio

import pytest

from hmz.flows import HarnessThrottled
from hmz.sdk import fakes


async def test_it_is_one_turn_when_nobody_is_there():
    agent = fakes.FakeAgentDriver("grok")
    await fakes.run_fake("chat", "hello", agents={"agent": agent})
    assert agent.prompts == ["hello"]


async def test_it_goes_on_in_one_session_until_the_person_answers_nothing():
    agent, human = fakes.FakeAgentDriver(), fakes.FakeOutworlder(["more", " ", "unheard"])
    await fakes.run_fake("chat", "hello", agents={"agent": agent, "human": human})
    assert [session.prompts for session in agent.sessions] == [["hello", "more"]]
    assert human.asked == ["", ""]


async def test_the_agents_question_reaches_the_person():
    answers = []

    async def asks(prompt, *, session):
        answers.append(await session.ask("Which?", ["red", "blue"]))

    await fakes.run_fake("chat", "paint it", agents={"agent": asks}, outworlder=["blue"])
    assert answers == ["blue"]


async def test_a_failed_turn_ends_it_only_when_nobody_is_there(capsys):
    agent = fakes.FakeAgentDriver(reply=[HarnessThrottled("slow down")])
    await fakes.run_fake("chat", "hello", agents={"agent": agent}, outworlder=["again"])
    assert agent.prompts == ["hello", "again"]
    assert "slow down" in capsys.readouterr().out
    with pytest.raises(HarnessThrottled):
        await fakes.run_fake("chat", "hello", agents={"agent": HarnessThrottled})


async def test_a_resumed_chat_sends_what_was_not_answered(tmp_path):
    before, after = fakes.FakeAgentDriver(reply=["hi", RuntimeError]), fakes.FakeAgentDriver()
    journal = tmp_path / "journal"
    with pytest.raises(RuntimeError):
        await fakes.run_fake(
            "chat", "hello", agents={"agent": before}, outworlder="more", journal=journal
        )
    await fakes.run_fake("chat", "hello", agents={"agent": after}, journal=journal, resume=True)
    assert after.prompts == ["more"]
    assert after.sessions[0].id == before.sessions[0].id


@pytest.mark.parametrize(("away", "sent_again"), [(False, []), (True, ["hello"])])
async def test_a_stopped_message_is_sent_again_only_if_no_one_was_there(tmp_path, away, sent_again):
    async def interrupted(prompt):
        running.cancel()
        await asyncio.Event().wait()

    given = {"journal": tmp_path / "journal", "outworlder": fakes.FakeOutworlder("", away=away)}
    running = asyncio.ensure_future(
        fakes.run_fake("chat", "hello", agents={"agent": interrupted}, **given)
    )
    await asyncio.wait([running])
    after = fakes.FakeAgentDriver()
    await fakes.run_fake("chat", "hello", agents={"agent": after}, resume=True, **given)
    assert after.prompts == sent_again


async def test_it_returns_its_last_answer():
    agent = fakes.FakeAgentDriver(reply=["first", "second"])
    assert (
        await fakes.run_fake("chat", "hi", agents={"agent": agent}, outworlder=["more"]) == "second"
    )
