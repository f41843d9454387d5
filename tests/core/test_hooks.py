import asyncio

import pytest

from hmz import flows
from hmz.flows import Agent, ClaudeCodeAgent, HookKind, SessionError
from hmz.sdk import fakes


async def turn(agent, prompt="go"):
    return await agent.run(prompt, session=await agent.spawn())


def answering(result):
    async def hook(params):
        return result

    return hook


async def uses_a_tool(prompt, *, session, **_):
    return str(await session.tool("Bash", {"command": "ls"}))


async def test_every_moment_is_heard_in_order(define):
    heard = []

    async def busy(prompt, *, session, **_):
        await session.tool("Bash", {"command": "ls"})
        await session.notify("note")
        await session.subagent("scout", "look", "saw")
        await session.ask("which?", ["a", "b"])
        return "said"

    @define(agents={"agent": ClaudeCodeAgent})
    async def listening(agent, ctx):
        async def hear(params):
            told = dict(vars(params))
            assert told.pop("ctx") is ctx
            assert told.pop("session").agent is agent
            heard.append((type(params).__name__.removesuffix("HookParams"), *told.values()))

        for kind in set(HookKind) - {HookKind.OUTWORLDER_RUN}:
            getattr(agent, f"on_{kind}")(hear)
        await turn(agent)

    await fakes.run_fake(listening, agents={"agent": busy})
    assert heard == [
        ("SessionStart",),
        ("UserPromptSubmit", "go"),
        ("PreToolUse", "Bash", {"command": "ls"}),
        ("PermissionRequest", "Bash", {"command": "ls"}),
        ("Notification", "note"),
        ("SubagentStart", "scout", "look"),
        ("SubagentStop", "scout", "saw"),
        ("AskUser", "which?", ("a", "b")),
        ("Stop", "said", 0),
        ("SessionEnd",),
    ]


async def test_context_is_added_and_a_prompt_can_be_refused(define):
    @define(agents={"agent": ClaudeCodeAgent})
    async def adding(agent):
        agent.on_session_start(answering(flows.SessionStartHookResult(context="before")))
        agent.on_user_prompt_submit(answering(flows.UserPromptSubmitHookResult(context="after")))
        session = await agent.spawn()
        await agent.run("one", session=session)
        await agent.run("two", session=session)
        await turn(agent, "/goal three")
        agent.on_user_prompt_submit(
            answering(flows.UserPromptSubmitHookResult(block=True, reason="hush"))
        )
        with pytest.raises(SessionError, match="hush"):
            await agent.run("four", session=session)
        agent.on_user_prompt_submit(None)
        await agent.run("five", session=session)

    driver = fakes.FakeAgentDriver()
    await fakes.run_fake(adding, agents={"agent": driver})
    assert driver.prompts == [
        "before\n\none\n\nafter",
        "two\n\nafter",
        "/goal three\n\nbefore\n\nafter",
        "five",
    ]


async def test_a_stop_hook_keeps_the_turn_going_while_it_gives_a_reason(define):
    async def twice(params):
        return flows.StopHookResult(block=True, reason="again" if params.again < 2 else "")

    @define
    async def nagging(agent):
        agent.on_stop(twice)
        return await turn(agent.derive())

    assert await fakes.run_fake(nagging, agents={"agent": ["1", "2", "3", "4"]}) == "3"


async def test_a_hook_that_raises_fails_its_turn_and_the_tool_does_not_run(define):
    async def broken(params):
        raise KeyError("mine")

    @define
    async def fragile(agent):
        agent.on_pre_tool_use(broken)
        with pytest.raises(KeyError, match="mine"):
            await turn(agent)
        agent.on_pre_tool_use(None)
        agent.on_session_end(broken)
        await turn(agent)

    driver = fakes.FakeAgentDriver(reply=uses_a_tool)
    with pytest.raises(KeyError, match="mine"):
        await fakes.run_fake(fragile, agents={"agent": driver})
    assert [[ran for *_, ran in one.tools if ran] for one in driver.sessions] == [[], [True]]


@pytest.mark.parametrize("hook", [lambda params: None, answering(flows.StopHookResult())])
async def test_a_hook_of_the_wrong_shape_is_named(define, hook):
    @define
    async def wrong(agent):
        agent.on_pre_tool_use(hook)
        await turn(agent)

    with pytest.raises(TypeError, match="on_pre_tool_use"):
        await fakes.run_fake(wrong, agents={"agent": uses_a_tool})


async def test_a_stuck_hook_is_passed_over_but_a_question_waits(define, engine_config):
    async def stuck(params):
        await asyncio.Event().wait()

    async def slow_answer(params):
        await asyncio.sleep(0.2)
        return flows.AskUserHookResult(answer="at last")

    async def reply(prompt, *, session, **_):
        return f"{await session.tool('Bash', {})} {await session.ask('?', [])}"

    @define(agents={"agent": ClaudeCodeAgent})
    async def waiting(agent):
        assert engine_config()["hook_timeout"] == 15 * 60
        engine_config().update(hook_timeout=0.02, silence=0.1)
        agent.on_pre_tool_use(stuck)
        agent.on_ask_user(slow_answer)
        return await turn(agent)

    assert await fakes.run_fake(waiting, agents={"agent": reply}) == "True at last"


async def test_a_hook_runs_as_its_flow_and_never_hears_a_callees_sessions(define):
    heard = []

    @define
    async def callee(agent):
        return await turn(agent, "the callee's")

    @define(agents={"agent": Agent, "other": Agent})
    async def caller(agent, other):
        async def consult(params):
            heard.append(await callee("", agents={"agent": agent}, envs={}, params={}))
            heard.append(await turn(other))

        agent.on_stop(consult)
        agent.on_session_end(consult)
        session = await agent.spawn()
        await agent.run("mine", session=session)

    await fakes.run_fake(caller, agents={"agent": lambda prompt, **_: prompt, "other": "other's"})
    assert heard == ["the callee's", "other's"] * 2
