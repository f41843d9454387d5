"""Real CLIs, mounted from this machine into an image that has neither them nor Node.js."""

import json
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
def test_a_killed_run_resumes_its_session_in_a_new_container(sealed, podman):
    sealed.require("claude")
    check = "check=test -e second || { test -e first && touch waiting && sleep 600; }"
    arguments = ["-f", "until", "-a", "claude", "-e", "workspace=podman", "-p", check]
    command = ["hmz", "exec", *arguments, "[[bash: touch first]] [[say: a walrus]]"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, env=sealed.variables) as hmz:
        podman.wait_until((sealed.project / "waiting").exists, "the check")
        hmz.kill()
    podman.wait_until(lambda: not podman.containers(), "the container to go")
    (sealed.project / "first").unlink()
    sealed.model.default_script = "[[bash: touch second]] [[say: done]]"
    done = sealed.hmz("resume")
    assert done.returncode == 0, done.stdout + done.stderr
    assert sealed.model.agent_requests[-1].mentions("a walrus")
    assert not (sealed.home / ".claude").exists()


@pytest.mark.parametrize("cli", ["qwen", "opencode", "grok", "gemini", "pi", "omp", "dsh", "copilot"])
def test_tmp_others(sealed, podman, cli):
    done = sealed.hmz(
        "exec",
        "-f",
        "chat",
        "-a",
        cli,
        "-e",
        "workspace=podman",
        "-p",
        "budget.duration=100",
        "[[bash: echo $HOME > seen]] [[say: done]]",
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert (sealed.project / "seen").read_text() == "/hmz/home\n"
