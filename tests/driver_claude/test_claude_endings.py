"""Turns that Claude Code reports as plain successes, though something else happened."""

import json

import pytest

from hmz.flows import HarnessUnrecoverable
from hmz_testkit.sealed import CliSetup
from hmz_testkit.vendors import CLAUDE

pytestmark = pytest.mark.real

STOP = """echo '{"continue": false, "stopReason": "Enough."}'"""


def add_hook(sealed, event, command):
    hooks = {event: [{"hooks": [{"type": "command", "command": command}]}]}
    sealed.configure(CliSetup(files={".claude/settings.json": json.dumps({"hooks": hooks})}))


async def test_an_answer_that_was_continued_past_the_output_limit_is_whole(sealed, claude):
    sealed.model.default_script = "[[say: rus]]"
    assert await claude.ask("[[truncate]] [[say: wal]]") == "walrus"
    assert claude.seen("turn_ended", "cut_short") == [""]


@pytest.mark.parametrize(("event", "command"), [("PostToolUse", STOP), ("Stop", "exit 2")])
async def test_a_turn_that_ends_over_the_users_hook_is_cut_short(sealed, claude, event, command):
    sealed.export(CLAUDE_CODE_STOP_HOOK_BLOCK_CAP="1")
    add_hook(sealed, event, command)
    await claude.ask("[[bash: true]]")
    [reason] = claude.seen("turn_ended", "cut_short")
    assert "hook" in reason


async def test_a_prompt_that_the_users_hook_stops_is_an_error(sealed, claude):
    add_hook(sealed, "UserPromptSubmit", STOP)
    with pytest.raises(HarnessUnrecoverable, match="blocked the prompt: Enough"):
        await claude.ask("Hello.")


async def test_the_clis_own_change_of_model_is_a_warning(claude, vendor_hosts):
    vendor_hosts.sign_in(CLAUDE)
    vendor_hosts.missing_models.add("claude-opus-5-6")
    assert await claude.ask("Hello.") == "ok"
    assert any("Opus 5.6 is not available" in text for text in claude.seen("notice", "text"))
