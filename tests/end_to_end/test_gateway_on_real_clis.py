"""The gateway on real CLIs, measured by what the scripted model served."""

import json
import re

import pytest

from hmz.config import price
from hmz_testkit import vendors
from hmz_testkit.conformance import tool

pytestmark = pytest.mark.real

TASK = "Count the seals."
AGENT = tool("Agent", description="help", prompt=TASK, subagent_type="general-purpose")
# Each CLI's model, and the step that starts a subagent if it has any.
CLIS = {
    "claude": ("claude-sonnet-5-5", AGENT),
    "codex": ("gpt-5.5", tool("multi_agent_v1/spawn_agent", message=TASK)),
    "kimi": ("kimi-k2.5", tool("Agent", description="help", prompt=TASK)),
    "qwen": ("scripted", tool("agent", description="help", prompt=TASK, run_in_background=False)),
    "opencode": (
        "scripted/scripted",
        tool("task", description="help", prompt=TASK, subagent_type="general"),
    ),
    "copilot": ("gpt-5.4", ""),
    "pi": ("scripted/scripted", ""),
    "omp": (
        "scripted/scripted",
        tool("task", context="None.", tasks=[{"agent": "task", "name": "Help", "task": TASK}]),
    ),
    "grok": ("grok-4.6", tool("spawn_subagent", description="help", prompt=TASK, background=False)),
    "dsh": ("deepseek-v4-pro", tool("subagent", description="help", prompt=TASK)),
}
SPEND = "".join(f"[[tokens: 4000]] [[bash: echo {number}]] " for number in range(9))


@pytest.mark.parametrize("cli", CLIS)
def test_keys_stay_out_cut_replies_are_no_answers_and_the_cap_holds(user, cli):
    sealed, (model, subagent) = user.sealed, CLIS[cli]
    sealed.require(cli)
    sealed.export(GROQ_API_KEY="another-providers-key")
    if cli == "grok":  # Only xAI's own models can be routed.
        (sealed.home / ".grok/config.toml").write_text("[features]\nremote_fetch = false")
        sealed.export(XAI_API_KEY="scripted", GROK_XAI_API_BASE_URL=f"{sealed.model.url}/v1")
    sealed.model.default_script = SPEND
    user.write_settings(f'[prices."{model}"]\ninput = 0\noutput = 10')
    user.write_flow(f"""
        session = await agent.spawn()
        long = "[[bash: env > env]] [[tokens: 16200]] [[say: whole]]"
        print(await agent.run(long, session=session))
        small = Budget(output_tokens=500, graceful=False)
        try:
            print(await agent.run("[[tokens: 900]] [[say: half]]", session=session, budget=small))
        except OutputTokensExceeded:
            print("refused")
        await agent.run({subagent + SPEND!r}, session=session)
    """)

    status, events = user.events(
        *("exec", "-f", "mine", "-a", f"{cli}/{model}", "--gateway", "--max-cost", "0.5", "go")
    )

    assert status == 3, events[-1]
    assert [one["text"] for one in events if one["type"] == "printed"] == ["whole", "refused"]
    served = [one.output_tokens for one in sealed.model.served]
    assert [tokens for tokens in served if tokens > 4000] == [16_000, 16_200]
    assert 49_000 < sum(served) == events[-1]["usage"]["output_tokens"] <= 50_000
    if subagent:
        assert any(TASK in one.prompts[-1] for one in sealed.model.agent_requests)
    variables = (sealed.project / "env").read_text()
    assert "another-providers-key" not in variables
    assert "KEY=scripted\n" not in variables
    assert not user.processes()


@pytest.mark.real("claude")
def test_a_backlog_of_eight_jobs_is_served_no_more_than_its_cap_and_resumes(user):
    sealed = user.sealed
    sealed.require("claude")
    counts = "[[input: 20000]] [[cached: 15000]] [[cache_write: 4000]] [[tokens: 9000]]"
    tasks = "".join(
        f"- [ ] Task {number}\n  {counts} [[bash: touch {number}]] {counts} [[say: done]]\n"
        for number in range(8)
    )

    def served():
        return sum(price({}, one) for one in sealed.model.served)

    first = sealed.hmz(
        *("exec", "-f", "backlog", "-a", "claude/claude-sonnet-5-5", "-p", "check=true"),
        *("-p", "jobs=8", "-p", "into=night", "--gateway", "--max-cost", "1", "--", tasks),
        timeout=280,
    )
    assert first.returncode == 3, first.stderr
    assert 0.8 < served() <= 1
    assert "--max-cost 2" in first.stdout

    status, events = user.events("resume", "--max-cost", "4", timeout=280)
    assert status == 0, json.dumps(events[-1])
    assert events[0]["options"]["gateway"] is True
    assert events[-1]["usage"]["cost"] == pytest.approx(served())
    files = sealed.run("git", "ls-tree", "--name-only", "night", check=True).stdout.split()
    assert files == [str(number) for number in range(8)]


def test_a_subscription_is_renewed_refused_at_once_and_metered(user, cli, vendor_hosts):
    sealed = user.sealed
    vendor_hosts.sign_in(getattr(vendors, cli.upper()), expired=True)
    user.write_settings("[prices.k3]\ninput = 1\noutput = 10")
    user.write_flow("""
        session = await agent.spawn()
        try:
            await agent.run(task, session=session, budget=Budget(cost=0.0001, graceful=False))
        except CostExceeded:
            print("refused")
        print(await agent.run(task, session=session))
    """)

    status, events = user.events(
        "exec", "-f", "mine", "-a", cli, "--gateway", "--debug", "[[say: through]]"
    )

    assert status == 0, events[-1]
    assert [one["text"] for one in events if one["type"] == "printed"] == ["refused", "through"]
    assert not [one for one in events if one["type"] == "retrying"]
    assert [one for one in events if one["type"] == "notice" and "login" in one["text"]]
    [served] = sealed.model.served
    assert served.output_tokens == events[-1]["usage"]["output_tokens"]
    log = "".join(file.read_text() for file in sealed.hmz_home.rglob("*.log"))
    assert "hmz.wire" in log
    assert not re.search(r"127\.0\.0\.1:\d+/[0-9a-f]{32}", log), "the session's URL is a secret"
