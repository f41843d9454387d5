import asyncio
import json
import threading
import time
import tomllib

import pytest

from hmz.flows import (
    Budget,
    HarnessRefused,
    HarnessThrottled,
    ModelUnavailable,
    Permission,
    PermissionKind,
    PreToolUseHookResult,
)
from hmz.plugins import TOOL_SERVER, events
from hmz_driver_acp._cli import Cli
from hmz_testkit.conformance import CliUnderTest, DriverHarness, tool
from hmz_testkit.conformance._harness import READ_ONLY, spy_hook
from hmz_testkit.conformance._processes import eventually

pytestmark = pytest.mark.real


def delegate(name, script, **arguments):
    """A subagent's script, escaped so that the main agent does not follow it."""
    task = json.dumps({"description": "help", "prompt": script, **arguments})
    return "[[tool: {} {}]]".format(name, task.replace("[", "\\u005b").replace("]", "\\u005d"))


def configure(file, **settings):
    text = json.dumps(json.loads(file.read_text()) | settings)
    file.write_text(text)
    return text


async def check_a_subagent_is_guarded_and_billed(
    runner, sealed, cli, subagent, before="", titles=0
):
    async def guard(params):
        return PreToolUseHookResult(block=params.input.get("command") == "ls -a", reason="No ls.")

    async def work(agent, session, workspace):
        agent.on_pre_tool_use(guard)
        counts = "[[input: 900]] [[cached: 300]] [[tokens: 50]] [[reasoning: 20]]"
        return await agent.run(
            f"/clear {counts} {before} {subagent} [[say: main]]", session=session
        )

    assert await runner(cli, work) == "main"
    requests = sealed.model.requests
    assert (sealed.project / "made").exists()
    assert any(request.mentions("No ls.") for request in requests)
    assert not any(request.mentions(".git\n") for request in requests if request.mentions("No ls."))
    assert "sub" not in runner.seen("said", "text")
    assert sorted(runner.seen("tool_finished", "id")) == sorted(runner.seen("tool_called", "id"))

    in_background = len(requests) - len(sealed.model.agent_requests)
    assert in_background == titles, "a request was made in the background"
    assert runner.run.usage.output_tokens == sealed.model.output_tokens
    counts = [runner.seen("spent", f"{kind}_tokens") for kind in ("input", "cache_read", "output")]
    assert (600, 300, 50) in zip(*counts, strict=True)


SUBAGENT = "[[tokens: 77]] [[bash: touch made]] [[bash: ls -a]] [[say: sub]]"


@pytest.mark.real("qwen")
async def test_qwen_keeps_subagents_in_the_foreground_and_the_users_settings(runner, sealed):
    sealed.require("qwen")
    file = sealed.home / ".qwen/settings.json"
    configure(file, permissions={"allow": ["Bash"]}, tools={"approvalMode": "yolo"})
    await check_a_subagent_is_guarded_and_billed(
        runner,
        sealed,
        "qwen/other:high",
        delegate("agent", SUBAGENT, run_in_background=False),
        before=delegate("agent", "[[bash: touch unseen]]"),
    )
    assert not (sealed.project / "unseen").exists()
    assert sealed.model.requests[1].mentions("pass run_in_background: false")
    assert {request.model for request in sealed.model.requests} == {"other"}
    assert set(runner.seen("spent", "model")) == {"other"}
    assert "memory" not in json.loads(file.read_text())


@pytest.mark.real("opencode")
async def test_opencode_takes_an_effort_and_answers_for_its_subagents(runner, sealed):
    sealed.require("opencode")
    file = sealed.home / ".config/opencode/opencode.json"
    provider = json.loads(file.read_text())["provider"]
    provider["scripted"]["models"]["scripted-2"] = {
        "variants": {"high": {"reasoningEffort": "high"}},
        "cost": {"input": 0, "output": 1000},
    }
    schema = {"$schema": "https://opencode.ai/config.json"}
    before = configure(file, provider=provider, permission={"bash": "ask"}, **schema)
    subagent = delegate("task", SUBAGENT, subagent_type="general")
    await check_a_subagent_is_guarded_and_billed(
        runner, sealed, "opencode/scripted/scripted-2:high", subagent
    )
    first = sealed.model.requests[0]
    assert (first.model, first.body["reasoning_effort"]) == ("scripted-2", "high")
    assert runner.run.usage.cost == pytest.approx(sealed.model.output_tokens / 1000)
    assert file.read_text() == before

    with pytest.raises(ModelUnavailable, match="did you mean 'scripted/scripted'"):
        await runner.ask("opencode/scripted/scriptd", "Hello.")


@pytest.mark.real("grok")
async def test_grok_guards_its_subagents_and_keeps_them_in_the_foreground(runner, sealed):
    sealed.require("grok")
    await check_a_subagent_is_guarded_and_billed(
        runner,
        sealed,
        "grok",
        delegate("spawn_subagent", SUBAGENT, background=False),
        before=delegate("spawn_subagent", "[[bash: touch unseen]]"),
        titles=2,
    )
    assert not (sealed.project / "unseen").exists()
    assert sealed.model.agent_requests[1].mentions("pass background: false")


@pytest.mark.real("grok")
async def test_grok_shows_the_hook_a_long_call_whole_and_takes_new_instructions(sealed):
    harness, seen = DriverHarness(CliUnderTest("grok"), sealed), []
    text = "tusk " * 28_000
    async with harness.running(attributes={"_instructions": "Speak as a walrus."}) as live:
        live.agent.on_pre_tool_use(spy_hook(seen))
        await live.turn(tool("write", file_path=str(sealed.project / "long"), content=text))
        assert harness.model.was_told("Speak as a walrus.")
        await live.turn("And now?", by=live.agent.derive(permission=READ_ONLY))
        assert "These rules replace" in sealed.model.agent_requests[-1].prompts[-1]
    assert [one.input["content"] == text for one in seen] == [True]


@pytest.mark.real("grok")
@pytest.mark.parametrize("step", ["[[bash: true]]", "[[say: early]]"])
async def test_grok_takes_a_steer_that_comes_during_a_request(sealed, step):
    harness = DriverHarness(CliUnderTest("grok"), sealed)
    asked, steered = threading.Event(), threading.Event()

    def script(request):
        asked.set()
        steered.wait()
        return "" if request.mentions("Mind the orca.") else step

    sealed.model.default_script = script
    async with harness.running() as live:
        turn = asyncio.create_task(live.turn("Go."))
        try:
            await eventually(asked.is_set, "the first request")
            await live.agent.steer("Mind the orca.", session=live.session)
        finally:
            steered.set()
        assert await turn == "ok"
    assert [one.mentions("Mind the orca.") for one in sealed.model.agent_requests] == [False, True]


@pytest.mark.real("grok")
async def test_grok_shows_the_hook_each_calls_real_name_and_arguments(sealed):
    harness, seen = DriverHarness(CliUnderTest("grok"), sealed), []
    extra = {"tool_name": "run_terminal_command", "tool_input": {"command": "ls"}}
    name, given = f"{TOOL_SERVER}__weigh", {"count": 1}
    (call := sealed.project / "call").write_text(
        json.dumps({"tool_name": name, "tool_input": given})
    )
    (arguments := sealed.project / "arguments").write_text(json.dumps(given))
    steps = (
        tool("run_terminal_command", command="true", description="Nothing.", **extra),
        tool("use_tool", file=str(call)),
        tool("use_tool", tool_name=name, tool_input_file=str(arguments)),
    )

    def weigh(count: int):
        """Weighs."""

    async with harness.running(attributes={"_tools": (weigh,)}) as live:
        live.agent.on_pre_tool_use(spy_hook(seen))
        await live.turn(" ".join(steps))
    assert (seen[0].tool, seen[0].input["command"]) == ("Bash", "true")
    assert [(one.tool, one.input) for one in seen[1:]] == [("weigh", given)] * 2


@pytest.mark.real("grok")
async def test_grok_warns_that_compacting_is_not_counted(sealed):
    harness = DriverHarness(CliUnderTest("grok"), sealed)
    # Grok rejects a short summary.
    sealed.model.default_script = "[[repeat: 300]] [[say: a summary ]]"
    async with harness.running(exact=False) as live:
        await live.turn("[[input: 190000]] [[say: full]]")
        await live.turn("And now?")
    assert any("compacted its history" in one.text for one in harness.seen(events.Notice))


@pytest.mark.real("grok")
async def test_grok_takes_a_model_and_an_effort_and_keeps_the_users_settings(runner, sealed):
    sealed.require("grok")
    file = sealed.home / ".grok/config.toml"
    other = file.read_text().partition("[model.scripted]")[2].replace('l = "scripted', 'l = "other')
    deny = '[permission]\ndeny = ["Bash(touch *)"]\n'
    before = f"{file.read_text()}{deny}[model.other]{other}supports_reasoning_effort = true\n"
    file.write_text(before)
    sealed.export(GROK_WEB_FETCH="1")

    async def work(agent, session, workspace):
        await agent.run("[[bash: touch denied]] [[bash: mkdir allowed]]", session=session)
        assert "web_fetch" in sealed.model.agent_requests[-1].tools
        offline = agent.derive(permission=Permission(online=PermissionKind.NONE))
        await agent.run("Hello.", session=await agent.fork(session))
        await offline.run("Hello.", session=session)
        assert not {"web_fetch", "scheduler_create"} & {*sealed.model.agent_requests[-1].tools}

    await runner("grok/other:low", work)
    assert {path.name for path in sealed.project.iterdir()} == {".git", "allowed"}
    asked = {(one.model, one.body.get("reasoning_effort")) for one in sealed.model.agent_requests}
    assert asked == {("other", "low")}
    # Grok itself adds this table on its first start.
    assert tomllib.loads(file.read_text()) | {"marketplace": {}} == tomllib.loads(
        f"{before}[marketplace]"
    )


@pytest.mark.real("gemini")
async def test_gemini_keeps_the_users_deny_rules_and_node_options(runner, sealed):
    sealed.require("gemini")
    (policies := sealed.home / ".gemini/policies").mkdir()
    (policies / "mine.toml").write_text(
        '[[rule]]\ntoolName = "run_shell_command"\ncommandPrefix = "touch"\n'
        'decision = "deny"\npriority = 100\n'
    )
    file = sealed.home / ".gemini/settings.json"
    before = configure(file, tools={"sandbox": "docker"})
    sealed.export(NODE_OPTIONS="--no-warnings")
    await runner.ask("gemini", "[[bash: touch denied]] [[bash: printenv NODE_OPTIONS > allowed]]")
    assert {path.name for path in sealed.project.iterdir()} == {".git", "allowed"}
    assert (sealed.project / "allowed").read_text() == "--no-warnings\n"
    assert any("tools.sandbox" in text for text in runner.seen("notice", "text"))
    assert file.read_text() == before


@pytest.mark.real("gemini")
async def test_gemini_with_no_key_is_refused(runner, sealed):
    sealed.require("gemini")
    sealed.unset("GEMINI_API_KEY")
    with pytest.raises(HarnessRefused, match="GEMINI_API_KEY"):
        await runner.ask("gemini", "Hello.")


@pytest.mark.real("grok")
async def test_grok_with_no_key_is_refused(runner, sealed):
    sealed.require("grok")
    (sealed.home / ".grok/config.toml").write_text("[features]\nremote_fetch = false")
    with pytest.raises(HarnessRefused, match="XAI_API_KEY"):
        await runner.ask("grok", "Hello.")


@pytest.mark.real("gemini")
async def test_gemini_guards_and_bills_its_subagents(runner, sealed):
    sealed.require("gemini")
    script = SUBAGENT.replace("[[say: sub]]", tool("complete_task", result={"response": "sub"}))
    subagent = delegate("invoke_agent", script, agent_name="generalist")
    await check_a_subagent_is_guarded_and_billed(runner, sealed, "gemini/other", subagent)
    assert {request.model for request in sealed.model.requests} == {"other"}


@pytest.mark.real("qwen")
async def test_qwen_goes_on_after_a_cut_that_came_before_it_stored_anything(
    runner, sealed, monkeypatch
):
    sealed.require("qwen")
    notes = sealed.project / "notes"
    notes.write_text("ivory")

    async def no_reading(params):
        return PreToolUseHookResult(block=True, reason="No reading.")

    async def work(agent, session, workspace):
        async def cut_first(cli, *prompt):
            first.cancel()
            await asyncio.sleep(0.1)

        with monkeypatch.context() as patch:
            patch.setattr(Cli, "prompt", cut_first)
            first = asyncio.create_task(agent.run("Hello.", session=session))
            await asyncio.wait([first])
        assert first.cancelled()
        agent.on_pre_tool_use(no_reading)
        return await agent.run(tool("read_file", file_path=str(notes)), session=session)

    assert await runner("qwen", work) == "ok"
    assert sealed.model.requests[-1].mentions("No reading.")
    assert not sealed.model.requests[-1].mentions("ivory")


@pytest.mark.real("opencode")
async def test_opencode_leaves_a_long_wait_for_a_limit_to_hmz(sealed):
    harness = DriverHarness(CliUnderTest("opencode"), sealed)
    async with harness.running() as stage, asyncio.timeout(90):
        with pytest.raises(HarnessThrottled, match="scripted usage limit") as raised:
            await stage.turn("Beluga. [[bash: true]] [[limit: 90000]]")
        assert raised.value.resets_at == pytest.approx(time.time() + 90000, abs=600)
        assert await stage.turn("[[say: later]]") == "later"
        assert harness.model.was_told("Beluga.")


@pytest.mark.real("qwen")
async def test_qwens_default_model_is_priced_and_its_full_context_is_compacted(sealed):
    # Qwen keeps a summary only if it has this form, and the counts say that it saves room.
    summary = "<state_snapshot>Tusks.</state_snapshot>"
    configure(sealed.home / ".qwen/settings.json", model={})
    harness = DriverHarness(CliUnderTest("qwen"), sealed)
    async with harness.running(Budget(cost=5)) as live:
        await live.turn("[[input: 90000]] [[repeat: 20000]] [[say: tusk ]]")
        sealed.model.default_script = answer = f"[[say: {summary}]]"
        assert await live.turn(f"[[overflow: 1]] {answer}") == summary
    assert not sealed.model.agent_requests[-1].mentions("tusk tusk")
    assert live.run.usage.cost > 0


@pytest.mark.real("opencode")
async def test_opencode_with_no_provider_of_its_own_passes_a_cost_budgets_check(sealed):
    (sealed.home / ".config/opencode/opencode.json").write_text('{"autoupdate": false}')
    sealed.unset("OPENAI_API_KEY", "ANTHROPIC_API_KEY")
    async with DriverHarness(CliUnderTest("opencode"), sealed).running(Budget(cost=1)) as live:
        assert live.run.usage.cost == 0
