"""Deny rules, inherited hooks and role attributes, in a run."""

import asyncio
import json
from dataclasses import replace

import pytest

from hmz import flows
from hmz.flows import (
    Agent,
    CapabilityMissing,
    ClaudeCodeAgent,
    FlowDefinitionError,
    GPUEnvMixin,
    LocalEnv,
    Permission,
    PermissionKind,
    PermissionTooNarrow,
)
from hmz.sdk import Hmz, Settings, fakes

READ_ONLY = Permission(local=PermissionKind.READ)


async def turn(agent, prompt="go"):
    return await agent.run(prompt, session=await agent.spawn())


def answering(result, log=None, name=""):
    async def hook(params):
        (log if log is not None else []).append(name)
        return result

    return hook


async def uses_a_tool(prompt, *, session, **_):
    return (await session.tool("Bash", {"command": "git push"}) and "ran") or "refused"


def test_a_denied_command_is_refused_in_a_called_flow_and_marked(hmz, write_flow, project):
    write_flow("inner", "await agent.run(task, session=await agent.spawn())")
    write_flow("outer", "await load('inner')(task, agents=agents, envs={}, params={})")
    task = "[[bash: cd . && touch denied]] [[bash: mkdir allowed]] [[bash: echo oops; false]]"
    status, out, _ = hmz("exec", "-f", "outer", "-a", "fake", "--deny", "touch", task)
    assert (status, (project / "denied").exists(), (project / "allowed").exists()) == (
        0,
        False,
        True,
    )
    for view in (out, hmz("runs", "show")[1]):
        marked = [line for line in view.splitlines() if line.startswith("✗")]
        assert len(marked) == 2
        assert "touch denied) was refused: The user's rules deny `touch`" in marked[0]
        assert "false) failed: " in marked[1]
        assert "oops" in marked[1].partition("failed")[2]
    hmz("runs", "trace", "-o", "trace.json")
    entries = json.loads((project / "trace.json").read_text())["traceEvents"]
    tools = [(one["args"]["failed"], one["args"]["refused"]) for one in entries if one["ph"] == "b"]
    assert tools == [(True, True), (False, False), (True, False)]


async def test_a_cli_that_cannot_block_is_neither_used_nor_fallen_back_to(define, project):
    settings = Settings(retry_waits=(), fallbacks={"fake": ("watcher",)})
    hmz, notices = Hmz(settings=settings), []
    drivers = hmz.plugins.drivers
    drivers["watcher"] = replace(drivers["fake"], name="watcher", blocks_tools=False)

    @define
    async def failing(agent):
        await turn(agent, "[[fail: 401]] [[say: x]]")

    run = hmz.run(failing, "x", ["watcher"], deny=["git push"])
    with pytest.raises(CapabilityMissing, match="watcher cannot block tools, so the deny rules"):
        await run
    assert run.status == "refused"
    with pytest.raises(flows.HarnessRefused):
        await hmz.run(failing, "x", ["fake"], deny=["git push"], observers=[notices.append])
    assert any("not falling back to watcher" in getattr(one, "text", "") for one in notices)


@pytest.mark.parametrize(("inherit", "expected"), [(True, "refused"), (False, "ran")])
async def test_an_inherited_refusal_stands_at_any_depth(define, inherit, expected):
    heard = []

    @define
    async def inner(agent):
        agent.on_pre_tool_use(answering(flows.PreToolUseHookResult(), heard, "inner"))
        return await turn(agent.derive())

    @define
    async def middle(agent):
        agent.on_pre_tool_use(None)
        return await inner("", agents={"agent": agent}, envs={}, params={})

    @define
    async def outer(agent):
        block = flows.PreToolUseHookResult(block=True)
        agent.on_pre_tool_use(answering(block, heard, "outer"), inherit=inherit)
        return await middle("", agents={"agent": agent}, envs={}, params={})

    assert await fakes.run_fake(outer, agents={"agent": uses_a_tool}) == expected
    assert heard == ["outer" if inherit else "inner"]


async def test_inherited_hooks_answer_first_and_their_context_is_kept(define):
    async def asks(prompt, *, session, **_):
        return [
            prompt,
            await session.ask("which?"),
            await uses_a_tool("", session=session),
        ].__repr__()

    @define(agents={"agent": ClaudeCodeAgent})
    async def inner(agent):
        agent.on_user_prompt_submit(answering(flows.UserPromptSubmitHookResult(context="inner")))
        agent.on_ask_user(answering(flows.AskUserHookResult(answer="inner")))
        agent.on_permission_request(answering(flows.PermissionRequestHookResult(allow=True)))
        return await turn(agent)

    @define(agents={"agent": ClaudeCodeAgent})
    async def outer(agent):
        context = flows.UserPromptSubmitHookResult(context="outer")
        agent.on_user_prompt_submit(answering(context), inherit=True)
        agent.on_ask_user(answering(flows.AskUserHookResult(answer="outer")), inherit=True)
        refusal = flows.PermissionRequestHookResult(allow=False)
        agent.on_permission_request(answering(refusal), inherit=True)
        return await inner("", agents={"agent": agent}, envs={}, params={})

    said = await fakes.run_fake(outer, agents={"agent": asks})
    assert said == repr(["go\n\nouter\n\ninner", "outer", "refused"])


async def test_an_inherited_guard_that_times_out_refuses(define, engine_config):
    @define
    async def slow(agent):
        engine_config()["hook_timeout"] = 0.01
        agent.on_pre_tool_use(lambda _: asyncio.Event().wait(), inherit=True)
        return await turn(agent)

    assert await fakes.run_fake(slow, agents={"agent": uses_a_tool}) == "refused"


async def test_a_guard_cannot_be_inherited_on_a_cli_that_only_watches(define):
    @define
    async def guarded(agent):
        agent.on_pre_tool_use(answering(None), inherit=True)

    with pytest.raises(CapabilityMissing, match="pi cannot block tools"):
        await fakes.run_fake(guarded, agents={"agent": fakes.FakeAgentDriver("pi")})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"_permissions": READ_ONLY}, "did you mean _permission?"),
        ({"permission": READ_ONLY}, "did you mean _permission?"),
        ({"_Permission": READ_ONLY}, "did you mean _permission?"),
        ({"_premission": READ_ONLY}, "did you mean _permission?"),
        ({"_perms": READ_ONLY}, "did you mean _permission?"),
        ({"_Base__permission": READ_ONLY}, "did you mean _permission?"),
        ({"__permission__": READ_ONLY}, "did you mean _permission?"),
        ({"_skill": ("a",)}, "did you mean _skills?"),
        ({"_writeable": ("a",)}, "did you mean _writable?"),
        ({"__annotations__": {"_permission": READ_ONLY}}, "use =, not :"),
        ({"__annotations__": {"_permission": "Permission(local=READ)"}}, "use =, not :"),
        ({"_writable": "~/.cargo"}, "must be a tuple of paths"),
    ],
)
async def test_a_misspelt_attribute_is_a_definition_error(define, body, message):
    role = type("Role", (type("Base", (Agent,), body),), {})
    with pytest.raises(FlowDefinitionError) as raised:
        await fakes.run_fake(define(lambda: None, agents={"agent": role}))
    assert message in str(raised.value)


async def test_an_environments_attributes_are_checked_too(define):
    class Box(LocalEnv, GPUEnvMixin):
        _gpu_counts = 8

    with pytest.raises(FlowDefinitionError, match="did you mean _gpu_count"):
        await fakes.run_fake(define(lambda: None, envs={"box": Box}))


async def test_a_role_may_have_attributes_of_its_own(define):
    class Role(Agent):
        _permission: Permission
        _greeting = "hello"
        writable = False
        harness = "any"
        READ_ONLY = READ_ONLY

        def skills(self):
            return self._greeting

    @define(agents={"agent": Role})
    async def greets(agent):
        return agent.skills()

    assert await fakes.run_fake(greets) == "hello"


@pytest.mark.parametrize(
    ("path", "is_granted"),
    [
        ("notes", True),
        ("~/.cargo/registry", True),
        ("~/.cargo/../.ssh", False),
        ("~/.cargo2", False),
        ("../other", False),
        ("/etc", False),
    ],
)
async def test_a_called_flow_writes_only_where_its_caller_may(define, path, is_granted):
    @define(agents={"agent": type("Inner", (Agent,), {"_writable": (path,)})})
    async def inner():
        return True

    @define(agents={"agent": type("Outer", (Agent,), {"_writable": ("~/.cargo",)})})
    async def outer(agent):
        try:
            return await inner("", agents={"agent": agent}, envs={}, params={})
        except PermissionTooNarrow:
            return False

    assert await fakes.run_fake(outer) is is_granted
