import pytest

from hmz.flows import (
    HarnessDropped,
    HarnessMissing,
    HarnessRefused,
    Permission,
    PermissionKind,
    PreToolUseHookResult,
)
from hmz.sdk import Hmz

KIMI = """
retry_waits = []

[plugins.acp.moon]
command = "kimi acp"
variables = { FROM_THE_TABLE = "ivory" }
state = ["~/.kimi-code"]
options = { mode = "default" }
resumes = true
forks = true
sign_in = "run `kimi login`"
"""


@pytest.mark.parametrize(
    ("table", "key"),
    [
        ("[plugins.acp.moon]\nstate = []", "moon.command"),
        ("[plugins.acp.moon]\ncommand = ''", "moon.command"),
        ("[plugins.acp.moon]\ncommand = 'moon \"acp'", "moon.command"),
        ("[plugins.acp.moon]\ncommand = 'moon'\nstate = ['here']", "moon.state.0"),
        ("[plugins.acp.moon]\ncommand = 'moon'\nresume = true", "moon.resume"),
        ("[plugins.acp.'a/b']\ncommand = 'moon'", "a/b"),
        ("[plugins.acp]\ncommand = 'moon'", "command"),
    ],
)
def test_a_wrong_table_is_named_and_leaves_the_known_clis(tmp_path, monkeypatch, table, key):
    monkeypatch.setenv("HMZ_HOME", str(tmp_path))
    (tmp_path / "config.toml").write_text(table)
    plugins = Hmz().plugins
    [problem] = [problem for plugin in plugins.broken for problem in plugin.problems]
    assert f"{tmp_path / 'config.toml'}: plugins.acp.{key}" in problem
    assert {"qwen", "opencode"} <= set(plugins.drivers)


async def test_a_command_that_is_no_acp_agent_fails_at_once_in_its_own_words(runner):
    runner.settings.write_text(
        "[plugins.acp.moon]\ncommand = ['sh', '-c', 'echo no such flag >&2; exit 2']"
    )
    with pytest.raises(HarnessMissing, match="no such flag"):
        await runner.ask("moon", "Hello.")
    assert not runner.seen("retrying", "error")


@pytest.mark.real("kimi")
async def test_kimi_works_from_a_table_alone(runner, sealed):
    sealed.require("kimi")
    runner.settings.write_text(KIMI)
    heard = []

    async def guard(params):
        heard.append((params.tool, params.input["command"]))
        return PreToolUseHookResult(block="rm " in params.input["command"], reason="Keep the tusk.")

    async def work(agent, session, workspace):
        agent.on_pre_tool_use(guard)
        prompt = "[[bash: echo $FROM_THE_TABLE > f]] [[bash: rm f]] [[say: done]]"
        await agent.run(prompt, session=session)
        assert sealed.model.agent_requests[-1].mentions("Keep the tusk.")

        fork = await agent.fork(session)
        offline = agent.derive(permission=Permission(online=PermissionKind.NONE))
        assert await offline.run("[[say: forked]]", session=fork) == "forked"
        assert sealed.model.agent_requests[-1].mentions("Keep the tusk.")

        with pytest.raises(HarnessRefused, match="kimi login"):
            await agent.run("[[fail: 401]]", session=session)
        # Kimi ends these as it does a good turn.
        for script in ("[[fail: 400]]", "[[bash: true]] [[fail: 400]]"):
            with pytest.raises(HarnessDropped, match="no answer"):
                await agent.run(script, session=session)

    await runner("moon", work)
    assert (sealed.project / "f").read_text() == "ivory\n"
    assert heard[:2] == [("Bash", "echo $FROM_THE_TABLE > f"), ("Bash", "rm f")]
    assert any("keeps its web tools" in text for text in runner.seen("notice", "text"))
