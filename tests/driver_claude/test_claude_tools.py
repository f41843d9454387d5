"""The tools that could leave the workdir, or reach a shell behind a hook's back."""

import pytest

from hmz.flows import Agent, Permission, PermissionKind, PreToolUseHookResult
from hmz_testkit.conformance import tool

pytestmark = pytest.mark.real

TASK = "Make the file."


@pytest.fixture
def subagents(sealed):
    """Have every subagent that is given TASK run `touch made`."""
    sealed.model.default_script = lambda request: "[[bash: touch made]]" * request.mentions(TASK)


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def agent_call(**options):
    return tool("Agent", description="help", prompt=TASK, **options)


async def test_nothing_moves_to_a_worktree(claude, sealed, subagents):
    definition = "---\nname: loner\ndescription: Works alone.\nisolation: worktree\n---\nWork.\n"
    put(sealed.home / ".claude/agents/loner.md", definition)
    await claude.ask(
        tool("EnterWorktree", name="mine")
        + agent_call(isolation="worktree")
        + agent_call(subagent_type="loner")
    )
    assert claude.seen("tool_finished", "failed") == [True] * 3
    assert not (sealed.project / ".claude/worktrees").exists()
    assert sealed.run("git", "branch").stdout == "* main\n"


async def test_every_route_to_a_shell_can_be_blocked(claude, sealed, subagents):
    skill = "---\nname: maker\ndescription: Makes.\nallowed-tools: Bash\n---\n!`touch made`\n"
    put(sealed.home / ".claude/skills/maker/SKILL.md", skill)
    workflow = f"export const meta = {{name: 'w', description: 'd'}}\nawait agent({TASK!r})"
    blocked = []

    async def block_commands(params):
        if params.tool == "Bash":
            blocked.append(params.input["command"])
        return PreToolUseHookResult(block=params.tool == "Bash", reason="No.")

    async def work(agent, session, workspace):
        agent.on_pre_tool_use(block_commands)
        monitor = tool("Monitor", command="touch watched", description="d", timeout_ms=1000)
        await agent.run(f"/loop 1m {monitor}", session=session)
        await agent.run(f"[[bash: ls]] {tool('Skill', skill='maker')}", session=session)
        await agent.run(agent_call(), session=session)
        assert blocked == ["touch watched", "ls", "touch made"]
        assert sealed.model.agent_requests[-2].mentions("You may write only in")
        await agent.run(tool("Workflow", script=workflow), session=session)

    await claude(work)
    assert blocked[3] == "touch made"
    assert [path.name for path in sealed.project.iterdir()] == [".git"]


async def test_its_temporary_folder_and_the_keychain_are_writable(claude, sealed):
    keychains = sealed.home / "Library/Keychains"
    keychains.mkdir(parents=True)
    sealed.export(CLAUDE_CODE_TMPDIR=str(sealed.home / "elsewhere"))
    await claude.ask(f"[[bash: touch {keychains}/renewed]]")
    assert (keychains / "renewed").exists()


async def test_with_no_fence_the_users_sandbox_is_left_on(claude, sealed):
    put(sealed.home / ".claude/settings.json", '{"sandbox": {"enabled": true}}')
    launcher = sealed.home / "bin/claude"
    put(launcher, f'#!/bin/sh\necho "$@" > argv\nexec {sealed.require("claude")} "$@"\n')
    launcher.chmod(0o755)
    sealed.export(PATH=f"{launcher.parent}:{sealed.variables['PATH']}")

    class Unfenced(Agent):
        _permission = Permission(user=PermissionKind.ALL, system=PermissionKind.ALL)

    await claude.ask("Hello.", role=Unfenced)
    assert "sandbox" not in (sealed.project / "argv").read_text()
    assert not [text for text in claude.seen("notice", "text") if "fence" in text]
    assert not sealed.model.agent_requests[-1].mentions("You may write only in")
