"""Codex's terminals, and its own sandbox."""

import json
import re

import pytest

from hmz.flows import (
    Agent,
    AgentCollection,
    EnvCollection,
    FlowParams,
    LocalEnv,
    Permission,
    PermissionKind,
    PermissionRequestHookAgentMixin,
    PreToolUseHookResult,
    flow,
)
from hmz.sdk import Hmz
from hmz_testkit.conformance import tool

pytestmark = pytest.mark.real


@pytest.mark.parametrize("tty", [True, False])
async def test_no_command_is_typed_behind_a_tool_hooks_back(codex, sealed, tty):
    def type_into_a_shell(request):
        start = tool("exec_command", cmd="sh; sleep 5", tty=tty, yield_time_ms=250)
        ids = re.findall(r"session ID (\d+)", json.dumps(request.body))
        typing = [tool("write_stdin", session_id=int(id), chars="touch typed\n") for id in ids[:1]]
        return "".join([start, *typing])

    async def allow(params):
        return PreToolUseHookResult()

    sealed.model.default_script = type_into_a_shell
    async with codex.running() as live:
        live.agent.on_pre_tool_use(allow)
        await live.turn("Go.")
    assert not (sealed.project / "typed").exists()


async def test_the_keychain_is_writable(codex, sealed):
    keychains = sealed.home / "Library/Keychains"
    keychains.mkdir(parents=True)
    async with codex.running() as live:
        await live.turn(f"[[bash: touch {keychains}/renewed]]")
    assert (keychains / "renewed").exists()


class Unfenced(Agent, PermissionRequestHookAgentMixin):
    _permission = Permission(user=PermissionKind.ALL, system=PermissionKind.ALL)


class Agents(AgentCollection):
    agent: Unfenced


class Envs(EnvCollection):
    workspace: LocalEnv


async def test_with_no_fence_the_users_sandbox_holds(codex, sealed):
    config = sealed.home / ".codex/config.toml"
    config.write_text(f'sandbox_mode = "read-only"\n{config.read_text()}')
    escape = {"sandbox_permissions": "require_escalated", "justification": "Please."}
    prompt = "[[bash: touch plain]]" + tool("exec_command", cmd="touch escaped", **escape)
    asked, events = [], []

    async def allow(params):
        asked.append(params.input["command"])

    @flow(agents=Agents, envs=Envs, params=FlowParams)
    async def trial(task, *, agents, envs, params, ctx):
        agents["agent"].on_permission_request(allow)
        await agents["agent"].run(prompt, session=await agents["agent"].spawn())

    await Hmz().run(trial, "task", {"agent": "codex/gpt-5.5"}, observers=[events.append])
    assert [path.name for path in sealed.project.iterdir()] == [".git"]
    assert list(dict.fromkeys(asked)) == ["touch plain", "touch escaped"]
    assert not [one for one in events if one.type == "notice" and "sandbox" in one.text]
