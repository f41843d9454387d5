"""The tools that could leave the workdir or reach a shell, and opencode's list of models."""

import json

import pytest

from hmz_testkit.conformance import tool

TASK = "Fail once."


@pytest.fixture(autouse=True)
def failing_subagents(sealed):
    sealed.model.default_script = lambda request: "[[bash: exit 3]]" * request.mentions(TASK)


async def commands_seen(runner, cli, prompt):
    commands = []

    async def note(params):
        if params.tool == "Bash":
            commands.append(params.input["command"])

    async def work(agent, session, workspace):
        agent.on_pre_tool_use(note)
        await agent.run(prompt, session=session)

    await runner(cli, work)
    return commands


@pytest.mark.real("qwen")
async def test_qwen_shows_every_command_and_makes_no_worktree(runner, sealed):
    subagent = {"description": "help", "prompt": TASK, "run_in_background": False}
    steps = (
        tool("tool_search", query="select:monitor,enter_worktree"),
        tool("tool_call", name="enter_worktree", arguments={"name": "mine"}),
        tool("agent", **subagent, subagent_type="general-purpose", isolation="worktree"),
        tool("tool_call", name="monitor", arguments={"command": "true monitor"}),
        tool("run_shell_command", command="true background", is_background=True),
        tool("agent", **subagent),
    )
    commands = await commands_seen(runner, "qwen", " ".join(steps))
    assert commands == ["true monitor", "true background", "exit 3"]
    assert "must work in the current folder" in " ".join(runner.seen("tool_finished", "output"))
    assert not (sealed.project / ".qwen/worktrees").exists()


@pytest.mark.real("opencode")
async def test_opencode_shows_a_subagents_command_and_knows_the_users_models(runner, sealed):
    limit = {"context": 100_000, "output": 1000}
    model = {"id": "walrus", "name": "Walrus", "tool_call": True, "limit": limit}
    provider = {"id": "scripted", "name": "Scripted", "env": [], "models": {"walrus": model}}
    catalogue = sealed.home / ".cache/opencode/models.json"
    catalogue.parent.mkdir(parents=True)
    catalogue.write_text(json.dumps({"scripted": provider}))
    prompt = tool("task", description="help", prompt=TASK, subagent_type="general")
    assert await commands_seen(runner, "opencode/scripted/walrus", prompt) == ["exit 3"]
    assert runner.seen("tool_finished", "failed") == [True, False]
