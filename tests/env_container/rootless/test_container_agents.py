"""Real CLIs, mounted from this machine into an image that has neither them nor Node.js."""

import json
import os
import signal
import subprocess

import pytest

from hmz_testkit import vendors

pytestmark = pytest.mark.real("podman")

GUARDED = """
from hmz.flows import *

class Coder(Agent, ToolsAgentMixin):
    _clis = (Cli("bell", "A bell.", [CliCommand("ring", "Rings.", lambda: "rang")]),)
    _tools = (Tool("knock", "Knocks.", lambda: "who is there"),)

class Agents(AgentCollection):
    agent: Coder

@flow(agents=Agents, envs=EnvCollection, params=FlowParams)
async def guarded(task, *, agents, envs, params, ctx):
    async def guard(call):
        return PreToolUseHookResult(block="vetoed" in str(call.input), reason="the hook says no")

    agent = agents["agent"]
    agent.on_pre_tool_use(guard)
    await agent.run(task, session=await agent.spawn())
"""
VENDORS = {"claude": vendors.CLAUDE, "codex": vendors.CODEX, "kimi": vendors.KIMI}


@pytest.mark.parametrize("cli", VENDORS)
def test_a_cli_has_hooks_tools_and_only_its_own_login_which_it_renews(
    sealed, podman, configure, vendor_hosts, cli
):
    sealed.require(cli)
    vendor, authority = VENDORS[cli], sealed.variables["SSL_CERT_FILE"]
    configure(f'mounts = ["{authority}"]\nvariables = ["*_PROXY", "*_CERT*"]\n')
    vendor_hosts.sign_in(vendor, expired=True)
    if cli == "codex":
        sealed.unset("OPENAI_BASE_URL")
    login = sealed.home / next(name for name in vendor.login("", 0).files if name.endswith("json"))
    expired = login.read_text()
    (flow := sealed.root / "guarded.py").write_text(GUARDED)
    knock = "mcp__hmz/knock" if cli == "codex" else "mcp__hmz__knock"
    task = (
        "[[bash: { bell ring; ls -A ~; env; } > seen]] [[bash: touch vetoed]]"
        f"[[tool: {knock} {{}}]] [[say: done]]"
    )
    done = sealed.hmz("exec", "-f", flow, "-a", cli, "-e", "workspace=podman", "--json", task)
    assert done.returncode == 0, done.stdout + done.stderr
    seen = (sealed.project / "seen").read_text().splitlines()
    assert {"rang", "HOME=/hmz/home"} <= set(seen)
    folders = {".claude", ".codex", ".kimi-code", ".qwen"}
    assert folders & set(seen) == {login.relative_to(sealed.home).parts[0]}
    assert not any(line.startswith("DEEPSEEK") for line in seen)
    assert not (sealed.project / "vetoed").exists()
    assert all(map(sealed.model.agent_requests[-1].mentions, ("the hook says no", "who is there")))
    assert vendor_hosts.renewals > 0
    assert login.read_text() != expired
    assert json.loads(done.stdout.splitlines()[-1])["usage"]["output_tokens"] > 0


@pytest.mark.real("claude")
def test_a_killed_run_resumes_its_session_in_a_new_container_until_its_budget_is_spent(
    sealed, podman
):
    sealed.require("claude")
    task = "[[bash: echo >> rounds; n=$(wc -l < rounds); echo round-$n; test $n != 2 || sleep 600]]"
    command = [
        "hmz",
        "exec",
        "-f",
        "stateful_ralph",
        "-a",
        "claude",
        "-e",
        "workspace=podman",
        task,
    ]
    rounds = sealed.project / "rounds"
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, env=sealed.variables) as hmz:
        try:
            podman.wait_until(lambda: rounds.exists() and rounds.read_text() == "\n\n", "round 2")
        finally:
            hmz.kill()
    podman.wait_until(lambda: not podman.containers(), "the container to go")
    earlier = len(sealed.model.agent_requests)
    spent = json.loads(sealed.hmz("runs", "list", "--json").stdout)[0]["usage"]["output_tokens"]
    done = sealed.hmz("resume", "-p", f"budget.output_tokens={spent + 1}")
    assert done.returncode == 3, done.stdout + done.stderr
    assert sealed.model.agent_requests[earlier].mentions("round-1")
    assert not (sealed.home / ".claude").exists()
    run = json.loads(sealed.hmz("runs", "list", "--json").stdout)[0]["id"]
    assert (sealed.hmz_home / "containers" / run).exists()
    assert sealed.hmz("runs", "prune", "--older-than=0", "--unfinished").returncode == 0
    assert not (sealed.hmz_home / "containers" / run).exists()


@pytest.mark.real("claude")
def test_until_runs_offline_but_for_its_model_and_without_its_key(sealed, podman):
    sealed.require("claude")
    sealed.export(ANTHROPIC_API_KEY="the-real-key")
    # This container could reach the scripted model's port if it were not offline.
    connect = f"(: </dev/tcp/{sealed.model.url.removeprefix('http://').replace(':', '/')})"
    done = sealed.hmz(
        *("exec", "-f", "until", "-a", "claude", "-e", "workspace=podman@offline", "--max-cost=1"),
        *("-p", f"check=test -e fixed && ! {connect} && env > check-saw", "-p", "rounds=1"),
        f"[[bash: {connect} || touch fixed; cat /proc/*/environ > agent-saw]] [[say: done]]",
    )
    assert done.returncode == 0, done.stdout + done.stderr
    for name in ("agent-saw", "check-saw"):
        seen = (sealed.project / name).read_text()
        assert "HOME=/hmz/home" in seen
        assert "the-real-key" not in seen


@pytest.mark.real("claude")
def test_a_cli_that_the_image_cannot_run_is_refused_unless_it_has_its_own(
    sealed, podman, configure
):
    real = sealed.require("claude").resolve()
    (shim := sealed.root / "claude").write_text(f'#!/bin/sh\nexec {real} "$@"\n')
    shim.chmod(0o755)
    sealed.export(PATH=f"{sealed.root}:{sealed.variables['PATH']}")
    command = ("exec", "-f", "chat", "-a", "claude", "-e", "workspace=podman", "[[say: inside]]")
    refused = sealed.hmz(*command)
    assert refused.returncode == 2
    assert "claude does not run in localhost/lab" in refused.stdout + refused.stderr
    # As good as in the image, without importing 200 MB.
    configure(f'mounts = ["{real}:/usr/bin/claude"]\n')
    done = sealed.hmz(*command)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.real("claude")
def test_a_detached_offline_backlog_resumes_after_its_cap_a_stop_and_a_kill(sealed, podman):
    sealed.require("claude")
    # The git folder is the one place that this test and the task's worktree both see.
    hold, working = sealed.project / ".git/hold", sealed.project / ".git/working"
    work = f"echo >> rounds; touch {working}; test ! -e {hold} || sleep 600"
    run = sealed.hmz(
        *("exec", "--detach", "-f", "backlog", "-a", "claude/claude-sonnet-5-5", "--max-cost=0.01"),
        *("-e", "workspace=podman@offline", "-p", "check=test -d /hmz,into=night"),
        *("--", f"- [ ] Count [[bash: {work}]]"),
    ).stdout.strip()

    def wait():
        done = sealed.hmz("runs", "wait", run)
        podman.wait_until(lambda: not podman.containers(), "the container to go")
        return done.returncode

    def resume_until_the_turn(*options):
        working.unlink(missing_ok=True)
        assert sealed.hmz("resume", *options).returncode == 0
        podman.wait_until(working.exists, "the turn", seconds=120)

    try:
        assert (wait(), sealed.model.served) == (3, [])
        hold.touch()
        resume_until_the_turn("--max-cost=5")
        sealed.hmz("runs", "stop", run)
        assert wait() == 128 + signal.SIGTERM
        resume_until_the_turn()
        os.kill(int((sealed.hmz_home / f"runs/{run}.pid").read_text().split()[1]), signal.SIGKILL)
        assert wait() == 1
        hold.unlink()
        resume_until_the_turn()
        assert wait() == 0, sealed.hmz("runs", "show", run).stdout
    finally:
        sealed.hmz("runs", "stop", run)
    assert sealed.run("git", "show", "night:rounds").stdout == "\n" * 3
