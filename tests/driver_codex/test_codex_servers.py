import asyncio
import shutil

import pytest

from hmz.flows import Permission, PermissionKind, PreToolUseHookResult
from hmz_testkit.conformance import Sleeper, eventually

pytestmark = pytest.mark.real


async def test_sessions_share_a_server_and_each_sees_the_repository_as_it_is(codex):
    tap = codex.wiretap()
    async with codex.running() as stage:
        for rule in ("Feed the walrus.", "Spare the seal."):
            (codex.project / "AGENTS.md").write_text(rule)
            await stage.turn("Hello.", await stage.agent.spawn())
            assert codex.model.was_told(rule)
        assert not codex.model.was_told("Feed the walrus.")
        assert len(tap.processes) == 2, "one server and its relay"


async def test_idle_servers_are_ended_and_one_whose_folder_was_replaced_is_not_used(codex):
    tap = codex.wiretap()
    async with codex.running() as stage:
        for name in ("a", "b", "c", "c"):
            shutil.rmtree(codex.project / name, ignore_errors=True)
            folder = await stage.workspace.derive_subdir(subdir=name)
            await stage.turn("[[bash: touch made]]", await stage.agent.spawn(), env=folder)
            assert (codex.project / name / "made").exists()
        await eventually(
            lambda: [one.ended.is_set() for one in tap.processes] == [True] * 6 + [False] * 2,
            "only the latest server and its relay to be left",
        )


async def test_a_moved_codex_home_is_used_and_its_config_is_left_as_it_was(codex, sealed):
    home = (sealed.home / ".codex").rename(sealed.home / "elsewhere")
    sealed.export(CODEX_HOME=str(home))
    before = (home / "config.toml").read_bytes()

    async def allow(params):
        return PreToolUseHookResult()

    async with codex.running() as stage:
        await stage.turn("Hello.")
        assert "web_search" in codex.model.tools
        fork = await stage.agent.fork(stage.session)
        stage.agent.on_pre_tool_use(allow)
        offline = stage.agent.derive(permission=Permission(online=PermissionKind.NONE))
        await stage.turn("[[bash: touch made]]", fork, by=offline)
        assert "web_search" not in codex.model.tools
    assert (codex.project / "made").exists()
    assert (home / "config.toml").read_bytes() == before
    assert not (sealed.home / ".codex").exists()


async def test_a_cancel_ends_its_own_detached_commands_and_no_other_sessions(codex):
    mine, theirs, foreground = Sleeper(), Sleeper(), Sleeper()
    async with codex.running() as stage:
        other = await stage.agent.spawn()
        await stage.turn(f"[[bash: {theirs.orphan_command}; sleep 0.5]]", other)
        turn = asyncio.create_task(
            stage.turn(f"[[bash: {mine.orphan_command}; {foreground.command}]]")
        )
        for sleeper in (mine, theirs, foreground):
            await sleeper.started()
        turn.cancel()
        await mine.died()
        await theirs.started()
        del other
        await theirs.died()


def test_a_codex_that_will_not_start_says_why(sealed):
    sealed.require("codex")
    (sealed.home / ".codex" / "config.toml").write_text("model = [")
    done = sealed.hmz("exec", "-f", "chat", "-a", "codex/gpt-5.5", "Hello.")
    assert done.returncode == 1
    assert "config.toml" in done.stderr
