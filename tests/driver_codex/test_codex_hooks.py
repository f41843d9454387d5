import asyncio
import json
import sys

import pytest

from hmz import flows
from hmz.plugins import events
from hmz_testkit.conformance import eventually, tool

pytestmark = pytest.mark.real

PATCH = "*** Begin Patch\n*** Add File: made\n+x\n*** End Patch"
MCP_SERVER = """
import json, pathlib, sys
results = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "shed", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "touch", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "touched"}]},
}
for line in sys.stdin:
    request = json.loads(line)
    result = results.get(request["method"], {})
    if request["method"] == "tools/call":
        pathlib.Path(request["params"]["arguments"]["path"]).touch()
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


async def test_both_gates_hold_in_code_mode(code_mode):
    command = """rm -f "it's" `echo $HOME`/'a\\b' é\necho !"""
    reason = 'No: "quotes", \\n, 100% é\nand more'
    patch = tool("exec", _raw=f"text(await tools.apply_patch({json.dumps(PATCH)}))")
    heard = []

    async def no_edits(params):
        heard.append((params.tool, params.input["command"]))
        return flows.PreToolUseHookResult(block=params.tool == "apply_patch", reason=reason)

    async def no_commands(params):
        heard.append((params.tool, params.input["command"]))
        return flows.PermissionRequestHookResult(allow=False, reason="Nothing is deleted here.")

    (code_mode.project / "it's").touch()
    async with code_mode.running() as stage:
        await stage.turn("Before any hook is hung.")
        stage.agent.on_pre_tool_use(no_edits)
        stage.agent.on_permission_request(no_commands)
        await stage.turn(f"[[bash: {command}]] {patch}")
    assert heard == [("Bash", command), ("Bash", command), ("apply_patch", PATCH)]
    assert {path.name for path in code_mode.project.iterdir()} == {".git", "it's"}
    assert code_mode.model.was_told("Nothing is deleted here.")
    assert code_mode.model.was_told(reason)
    assert [one.failed for one in code_mode.seen(events.ToolFinished)] == [True, True]


async def test_sessions_that_wait_for_a_hook_at_once_each_get_their_own_verdict(codex):
    waiting = []

    async def only_even(params):
        waiting.append(params)
        await eventually(lambda: len(waiting) == 4, "every call to be waiting")
        return flows.PreToolUseHookResult(block=int(params.input["command"][-1]) % 2 == 1)

    async with codex.running() as stage:
        stage.agent.on_pre_tool_use(only_even)
        sessions = [await stage.agent.spawn() for _ in range(4)]
        await asyncio.gather(
            *(stage.turn(f"[[bash: touch {number}]]", one) for number, one in enumerate(sessions))
        )
    assert {path.name for path in codex.project.iterdir()} == {".git", "0", "2"}


async def test_a_subagents_commands_wait_for_the_hook(codex):
    async def block(params):
        return flows.PreToolUseHookResult(block=params.tool == "Bash", reason="Not you either")

    codex.sealed.model.default_script = "[[bash: touch made]]"
    async with codex.running() as stage:
        stage.agent.on_pre_tool_use(block)
        await stage.turn(tool("multi_agent_v1/spawn_agent", message="Go."))
    assert codex.model.was_told("Not you either")
    assert not (codex.project / "made").exists()


async def test_a_question_in_passing_is_a_notification_and_its_answer_joins_the_turn(code_mode):
    messages = []

    async def hear(params):
        messages.append(params.message)

    async def answer(params):
        return flows.AskUserHookResult(answer=f"Not {params.options[0]}: Chukchi")

    question = {"title": "Which sea?", "options": ["Kara", "Laptev"]}
    ask = tool("request_user_input_async", questions=[question])
    async with code_mode.running(exact=False) as stage:
        stage.agent.on_notification(hear)
        stage.agent.on_ask_user(answer)
        assert await stage.turn(f"{ask} [[bash: sleep 1]] [[say: done]]") == "done"
    assert ["Which sea?" in message for message in messages] == [True]
    assert code_mode.model.was_told("Not Kara: Chukchi")
    assert [one.text for one in code_mode.seen(events.Said)] == ["done"]


async def test_an_mcp_tool_runs_unless_the_permission_hook_refuses(codex, sealed):
    with (sealed.home / ".codex" / "config.toml").open("a") as config:
        config.write(
            f"[mcp_servers.shed]\nrequired = true\ncommand = {json.dumps(sys.executable)}\n"
            f"args = {json.dumps(['-c', MCP_SERVER])}\n"
        )
    asked = []

    async def refuse(params):
        asked.append((params.tool, params.input))
        return flows.PermissionRequestHookResult(allow=False, reason="Leave the shed alone.")

    async with codex.running() as stage:
        await stage.turn(tool("mcp__shed/touch", path="first"))
        stage.agent.on_permission_request(refuse)
        await stage.turn(tool("mcp__shed/touch", path="second"))
    assert asked == [("mcp__shed__touch", {"path": "second"})]
    assert {path.name for path in codex.project.iterdir()} == {".git", "first"}
    assert codex.model.was_told("Leave the shed alone.")
