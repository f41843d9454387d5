"""What any ACP CLI gets from the protocol alone, and the profiles that rely on nothing more."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from hmz.flows import HarnessRefused, ModelUnavailable, Permission, PermissionKind
from hmz.sdk import Hmz
from hmz_driver_acp import Profile
from hmz_driver_acp._messages import PromptUsage
from hmz_driver_acp._protocol_usage import ProtocolUsage

STUB = str(Path(__file__).with_name("stub_agent.py"))
UNVERIFIED = ["agy", "cursor-agent", "mcode", "mimo"]
OK = [{"result": {}}]
AUTH_REQUIRED = [{"error": {"code": -32000, "message": "Authentication required"}}]
WITH_LOGIN = [{"result": {"protocolVersion": 1, "authMethods": [{"id": "key", "name": "Key"}]}}]
GATED = """
from hmz.flows import *

class Builder(Agent, PermissionRequestHookAgentMixin): ...

class Agents(AgentCollection):
    builder: Builder

@flow(agents=Agents, envs=EnvCollection, params=FlowParams)
async def gated(task, *, agents, envs, params, ctx):
    "Build."
"""


def answer(text="hi", *, tokens=None, dollars=None):
    updates = [{"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}]
    if dollars is not None:
        cost = {"amount": dollars, "currency": "USD"}
        updates.append({"sessionUpdate": "usage_update", "used": 1, "size": 9, "cost": cost})
    usage = tokens and {"inputTokens": 10 * tokens, "outputTokens": tokens}
    return {"updates": updates, "result": {"stopReason": "end_turn", "usage": usage}}


@pytest.fixture
def moon(runner, sealed):
    """Return a function that defines the CLI `moon`, and returns a reader of its requests."""
    (folder := sealed.home / "stub").mkdir()

    def define(replies, table=""):
        command = [sys.executable, STUB, json.dumps({"session/prompt": [answer()]} | replies)]
        runner.settings.write_text(
            f"retry_waits = []\n[plugins.acp.moon]\ncommand = {json.dumps(command)}\n"
            f'state = ["~/stub"]\nresumes = true\n{table}'
        )
        return lambda: list(map(json.loads, (folder / "requests.jsonl").read_text().splitlines()))

    return define


async def two_turns(agent, session, _):
    await agent.run("One.", session=session)
    await agent.run("Two.", session=session)


@pytest.mark.slow
async def test_it_signs_in_with_the_method_that_is_set(runner, moon):
    requests = moon({"authenticate": OK}, 'auth_method = "key"')
    assert await runner.ask("moon", "Hello.") == "hi"
    assert [one["method"] for one in requests()[1:3]] == ["authenticate", "session/new"]
    assert requests()[1]["params"] == {"methodId": "key"}


@pytest.mark.slow
@pytest.mark.parametrize("table", ["", 'auth_method = "wrong"'])
async def test_a_refused_sign_in_names_the_methods(runner, moon, table):
    replies = dict.fromkeys(("authenticate", "session/new"), AUTH_REQUIRED)
    moon(replies | {"initialize": WITH_LOGIN}, table)
    with pytest.raises(HarnessRefused, match="offers key"):
        await runner.ask("moon", "Hello.")


@pytest.mark.slow
async def test_a_model_is_set_without_a_config_option(runner, moon):
    requests = moon({"session/set_model": OK, "session/prompt": [answer(tokens=1)]})
    await runner.ask("moon/big", "Hello.")
    assert requests()[2]["params"] == {"sessionId": "s", "modelId": "big"}
    assert runner.seen("spent", "model") == ["big"]
    moon({})
    with pytest.raises(ModelUnavailable, match="leave the model out"):
        await runner.ask("moon/big", "Hello.")


@pytest.mark.slow
@pytest.mark.parametrize(("table", "tokens"), [("", 12), ('usage_scope = "process"', 7)])
async def test_a_results_usage_is_counted(runner, moon, table, tokens):
    moon({"session/prompt": [answer(tokens=5), answer(tokens=7)]}, table)
    await runner("moon", two_turns)
    assert runner.run.usage.output_tokens == tokens


@pytest.mark.slow
async def test_a_sessions_dollars_are_counted_once_across_processes(runner, moon):
    async def work(agent, session, _):
        await agent.run("One.", session=session)
        # Another permission needs another process, whose first total is the same again.
        narrow = agent.derive(permission=Permission(local=PermissionKind.READ))
        await two_turns(narrow, session, _)

    prompts = [answer(tokens=5, dollars=0.25), answer(tokens=5, dollars=1.0)]
    moon({"session/prompt": prompts, "session/load": OK}, 'reports = "cost"')
    await runner("moon", work)
    assert (runner.run.usage.cost, runner.run.usage.output_tokens) == (1.0, 15)


@pytest.mark.parametrize(
    ("input", "output", "total"), [(1000, 50, 1050), (400, 50, 1050), (400, 30, 1050)]
)
def test_the_cache_and_thoughts_are_counted_once(input, output, total):
    usage = PromptUsage(
        inputTokens=input,
        outputTokens=output,
        totalTokens=total,
        cachedReadTokens=600,
        thoughtTokens=20,
    )
    spend = ProtocolUsage(is_running_total=False).on_result(usage, "m")
    assert (spend.input_tokens, spend.cache_read_tokens, spend.output_tokens) == (400, 600, 50)


@pytest.mark.slow
async def test_an_error_that_is_sent_as_a_message_is_no_answer(runner, moon):
    replies = {"session/prompt": [answer("Error: bad key (HTTP 401)")]}
    moon(replies, 'failure_pattern = "Error: "')
    with pytest.raises(HarnessRefused, match="bad key"):
        await runner.ask("moon", "Hello.")
    assert not runner.seen("said", "text")


def test_a_profile_needs_a_list_of_words():
    with pytest.raises(ValueError, match="list of words"):
        Profile(name="moon", command="moon acp")


def test_an_unverified_profile_declares_nothing_and_a_table_replaces_it(runner):
    specs = [one for one in Hmz().plugins.drivers.values() if one.unverified]
    assert sorted(one.name for one in specs) == UNVERIFIED
    for one in specs:
        assert not any((one.mixins, one.resumes, one.blocks_tools, one.oldest_tested))
        assert one.reports == "nothing"
    runner.settings.write_text('[plugins.acp.mimo]\ncommand = "mine acp"')
    plugins = Hmz().plugins
    assert (plugins.drivers["mimo"].program, list(plugins.broken)) == ("mine", [])


@pytest.mark.slow
def test_hmz_says_which_clis_are_unverified(sealed):
    (sealed.home / "stub").mkdir()
    replies = json.dumps({"session/prompt": [answer()]})
    program = sealed.home / "bin/mcode"
    program.parent.mkdir()
    program.write_text(f"#!/bin/sh\nexec {shlex.join([sys.executable, STUB, replies])}\n")
    program.chmod(0o755)
    sealed.export(PATH=f"{program.parent}:{sealed.variables['PATH']}")
    (sealed.hmz_home / "config.toml").write_text('writable = ["~/stub"]')

    assert f"never run them: {', '.join(UNVERIFIED)}" in sealed.hmz("drivers").stdout
    assert "mcode (unverified)" in sealed.hmz("drivers", "-f", "chat").stdout
    lines = sealed.hmz("doctor").stdout.splitlines()
    assert sorted(line.split()[1][:-1] for line in lines if "unverified" in line) == UNVERIFIED
    done = sealed.hmz("exec", "-f", "chat", "-a", "mcode", "-p", "budget.duration=60", "Hello.")
    assert done.returncode == 0, done.stderr
    assert "mcode is unverified" in done.stdout.splitlines()[0]


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["mcode/MiniMax-M3:high", "grok/grok-4.6:high"])
def test_a_cli_that_never_asks_is_refused_as_the_guide_prints(sealed, agent):
    (flows := sealed.project / ".hmz/flows").mkdir(parents=True)
    (flows / "gated.py").write_text(GATED)
    done = sealed.hmz(
        "exec", "-f", "gated", "-a", f"builder={agent}", "-p", "budget.cost=1", "fix the build"
    )
    assert done.stderr == (
        "hmz exec: error: gated: 'builder' needs PermissionRequestHookAgentMixin, "
        f"which {agent.partition('/')[0]} does not support\n"
    )
