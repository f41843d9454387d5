import asyncio
import json

import pytest

from hmz import flows
from hmz.flows import CodexAgent
from hmz.sdk import Hmz


class Scripted(flows.Agent, *CodexAgent.__bases__[1:]): ...


@pytest.fixture
def run(flow_of, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    async def run(body, **options):
        return await Hmz().run(
            flow_of(body, {"agent": Scripted}), "task", agents={"agent": "fake"}, **options
        )

    return run


def saying(prompt):
    async def body(agent):
        return await agent.run(prompt, session=await agent.spawn())

    return body


async def test_tools_really_work_and_a_failed_one_does_not_end_the_turn(run, tmp_path):
    write = json.dumps({"file_path": "new/a b", "content": "one two"})
    edit = json.dumps({"file_path": "new/a b", "old_string": "two", "new_string": "2"})
    script = (
        f"[[tool: Write {write}]] [[tool: Edit {edit}]] [[tool: Fly]] [[bash: cp new/* b; exit 1]]"
    )
    assert await run(saying(f"{script} [[say: done]]")) == "done"
    assert (tmp_path / "b").read_text() == "one 2"


async def test_each_step_is_priced(run):
    async def body(agent):
        session = await agent.spawn()
        await agent.run("[[notify: hello]] [[tokens: 990]]", session=session)
        return session.usage

    usage = await run(body)
    assert (usage.output_tokens, usage.cost) == (1000, pytest.approx(0.0102))


async def test_a_hard_limit_stops_the_step_that_crosses_it(run, tmp_path):
    with pytest.raises(flows.OutputTokensExceeded):
        await run(
            saying("[[tokens: 500]] [[bash: touch a]]"),
            budget=flows.Budget(output_tokens=100, graceful=False),
        )
    assert not (tmp_path / "a").exists()


async def test_a_refused_command_does_not_run(run, tmp_path):
    async def gate(params):
        return flows.PermissionRequestHookResult(allow=params.input["command"] == "touch b")

    async def body(agent):
        agent.on_permission_request(gate)
        await saying("[[bash: touch a]] [[bash: touch b]]")(agent)

    await run(body)
    assert [path.name for path in tmp_path.iterdir()] == ["b"]


@pytest.mark.parametrize(
    ("script", "error"),
    [
        ("[[fail: 401]]", flows.HarnessRefused),
        ("[[tokens: many]]", flows.HarnessUnrecoverable),
        ("[[tool: Read 3]]", flows.HarnessUnrecoverable),
    ],
)
async def test_failures_are_typed(run, script, error):
    with pytest.raises(error):
        await run(saying(script))


async def test_a_step_fails_only_as_often_as_told(run):
    async def body(agent):
        session, script = await agent.spawn(), "[[fail: 400 1]] [[say: through]]"
        with pytest.raises(flows.HarnessUnrecoverable):
            await agent.run(script, session=session)
        return await agent.run(script, session=session)

    assert await run(body) == "through"


async def test_a_fork_remembers_what_was_known_when_it_was_made(run):
    async def answer(params):
        return flows.AskUserHookResult(answer=params.options[1])

    async def body(agent):
        agent.on_ask_user(answer)
        session = await agent.spawn()
        await agent.run("[[ask: Which? | red | blue]]", session=session)
        fork = await agent.fork(session)
        await agent.run("[[remember: green]]", session=session)
        return [await agent.run("[[recall:]]", session=one) for one in (session, fork)]

    assert await run(body) == ["green", "blue"]


@pytest.mark.parametrize(("queued", "finishes"), [(True, True), (False, False)])
async def test_a_steer_waits_for_the_command_or_ends_it(run, tmp_path, queued, finishes):
    async def body(agent):
        session = await agent.spawn()
        script = (
            "[[bash: touch began; until [ -e go ]; do sleep 0.02; done; touch ended]] [[say: no]]"
        )
        turn = asyncio.create_task(agent.run(script, session=session))
        async with asyncio.timeout(60):
            while not (tmp_path / "began").exists():
                await asyncio.sleep(0.01)
            await agent.steer("[[say: steered]]", session=session, queued=queued)
            if queued:
                (tmp_path / "go").touch()
            return await turn

    assert await run(body) == "steered"
    assert (tmp_path / "ended").exists() is finishes
