"""Who starts Claude Code, from where, and with what."""

import json
import os
import shutil

import pytest

from hmz.flows import (
    Agent,
    Budget,
    HarnessMissing,
    InputError,
    OutputTokensExceeded,
    Permission,
    PermissionKind,
)

pytestmark = pytest.mark.real


class Offline(Agent):
    _permission = Permission(online=PermissionKind.NONE)


def stand_in(sealed, script):
    program = sealed.home / "bin" / "claude"
    program.parent.mkdir()
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    sealed.export(PATH=f"{program.parent}:{sealed.variables['PATH']}")


@pytest.mark.parametrize("uid", [0, 1234])
async def test_root_and_an_ordinary_user_need_no_sandbox_variable(claude, sealed, uid):
    become = ["unshare", f"--map-user={uid}"] if uid != os.getuid() else []
    if become and (not shutil.which("unshare") or sealed.run(*become, "true").returncode):
        pytest.xfail("this machine has no user namespaces")
    stand_in(sealed, f'unset IS_SANDBOX; exec {" ".join(become)} {sealed.require("claude")} "$@"')
    # The fence keeps a process from writing its own uid map.
    everything = Permission(user=PermissionKind.ALL, system=PermissionKind.ALL)
    role = type("Unfenced", (Agent,), {"_permission": everything})
    await claude.ask("[[bash: id -u > uid]]", role=role)
    assert (sealed.project / "uid").read_text() == f"{uid}\n"


async def test_an_outer_session_is_not_inherited(claude, sealed):
    sealed.export(
        CLAUDECODE="1",
        CLAUDE_CODE_CHILD_SESSION="1",
        CLAUDE_CODE_ENTRYPOINT="outer-value",
        CLAUDE_CODE_SSE_PORT="outer-value",
        CLAUDE_CODE_EFFORT_LEVEL="low",
    )

    async def work(agent, session, workspace):
        await agent.run("The walrus. [[bash: env > variables]]", session=session)
        await agent.run("And now?", session=await agent.fork(session))

    await claude(work, agent="claude/claude-sonnet-5-5:high")
    assert "outer-value" not in (sealed.project / "variables").read_text()
    request = sealed.model.agent_requests[-1]
    assert request.mentions("walrus")
    assert (request.model, request.body["output_config"]["effort"]) == ("claude-sonnet-5-5", "high")


async def test_the_state_folder_may_be_moved(claude, sealed):
    sealed.export(CLAUDE_CONFIG_DIR=str(sealed.home / "moved"))

    async def work(agent, session, workspace):
        await agent.run("The walrus.", session=session)
        await agent.run("And now?", session=await agent.fork(session))

    await claude(work)
    assert sealed.model.agent_requests[-1].mentions("walrus")
    assert len(list(sealed.home.glob("moved/projects/*/*.jsonl"))) == 2


@pytest.mark.parametrize(("role", "offered"), [(Agent, True), (Offline, False)])
async def test_the_web_tools_follow_the_permission(claude, sealed, role, offered):
    await claude.ask('[[tool: ToolSearch {"query": "web"}]]', role=role)
    sent = json.dumps(sealed.model.agent_requests[0].body["messages"])
    assert ["WebFetch" in sent, "WebSearch" in sent] == [offered, offered]


async def test_a_misspelt_effort_never_reaches_the_cli(claude, sealed):
    with pytest.raises(InputError, match="'high'"):
        await claude.ask("Hello.", agent="claude/claude-sonnet-5-5:hihg")
    assert not sealed.model.requests


async def test_a_cli_that_will_not_start_is_not_retried(claude, sealed):
    stand_in(sealed, "echo 'unknown option' >&2; exit 1")
    with pytest.raises(HarnessMissing, match="unknown option"):
        await claude.ask("Hello.")
    assert claude.seen("retrying", "error") == []


async def test_a_subagents_tool_waits_for_its_reply_to_be_billed(claude, sealed):
    task = r"\u005b\u005btokens: 500\u005d\u005d \u005b\u005bbash: touch ran\u005d\u005d"
    prompt = f'[[tool: Agent {{"description": "work", "prompt": "{task}"}}]]'
    with pytest.raises(OutputTokensExceeded):
        await claude.ask(prompt, budget=Budget(output_tokens=100, graceful=False))
    assert sum(claude.seen("spent", "output_tokens")) == 510
    assert len(sealed.model.requests) == 2
    assert not (sealed.project / "ran").exists()
