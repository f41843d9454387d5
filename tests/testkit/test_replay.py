"""Replay fails a driver that departs from its recording, and recordings are fit to publish."""

import json
import re
from pathlib import Path

import pytest

from hmz_testkit.conformance import CliUnderTest
from hmz_testkit.replay import ReplayHarness, ReplayMismatch

TESTS = Path(__file__).parents[1]
TOOL_CALL = TESTS / "driver_claude/recordings/TestClaude/test_tool_call.jsonl"
CLAUDE = CliUnderTest("claude/claude-sonnet-4-5")
CLOSE = '[1,"close",null]'
EXTRA = '[1,"stdin",{"type":"extra"}]'


async def replay_edited(sealed, pattern, replacement, **options):
    """Replay with the first match in the recording replaced, as if the driver had changed."""
    text, count = re.subn(pattern, replacement, TOOL_CALL.read_text(), count=1)
    assert count == 1
    path = sealed.root / "edited.jsonl"
    path.write_text(text)
    async with ReplayHarness(CLAUDE, sealed, path, **options).running() as live:
        return await live.turn("[[bash: expr 6000 + 42]] [[say: Added.]]")


async def test_the_answer_comes_from_the_recording(sealed):
    assert await replay_edited(sealed, '"result":"Added."', '"result":"Edited."') == "Edited."
    assert sealed.model.requests == []


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        ("--verbose", "--quiet", r'- +"--quiet",\n\+ +"--verbose"'),
        ('_RETRIES":"1"', '_RETRIES":"9"', r'- +"CLAUDE_CODE_MAX_RETRIES": "9"'),
        ('"<home>/.claude"', '"<home>"', r'\+ +"<home>/.claude"'),
        ('Decision":"allow"', 'Decision":"deny"', r'\+ +"permissionDecision": "allow"'),
        ('"detached":true', '"detached":1', r'\+ +"detached": true'),
        (r'"request_id":"\w{8}-', '"request_id":"00000000-', r'\+ +"request_id": "00000000-'),
        (re.escape(CLOSE), f"{EXTRA}\n{CLOSE}", r"\+process 1, close"),
        (re.escape(f"{CLOSE}\n"), "", "sent more than was recorded:\nprocess 1, close"),
        (r"\Z", EXTRA, "did not send:\nprocess 1, stdin"),
    ],
    ids=["flag", "variable", "fence", "reply", "type", "id", "skipped", "surplus", "unsent"],
)
async def test_a_difference_is_reported(sealed, pattern, replacement, message):
    with pytest.raises(ReplayMismatch, match=message):
        await replay_edited(sealed, pattern, replacement)


async def test_a_driver_that_never_sends_times_out(sealed):
    with pytest.raises(ReplayMismatch, match="did not send:\nprocess 2, start"):
        await replay_edited(sealed, "\n", '\n[2,"start",{}]\n', timeout=0.1)


def test_a_missing_recording_names_the_option(sealed):
    with pytest.raises(FileNotFoundError, match="run pytest with --hmz-record"):
        ReplayHarness(CLAUDE, sealed, sealed.root / "absent.jsonl")


def test_recordings_are_small_and_hold_nothing_private():
    recordings = list(TESTS.glob("*/recordings/*/*.jsonl"))
    assert TOOL_CALL in recordings
    for path in recordings:
        text = path.read_text()
        assert len(text) < 40_000, path
        assert not re.findall(r"(?<![\w>~])/(?:home|Users|root|tmp|var|opt|work)/\S{,40}", text)
        assert not re.findall(r"node_modules|system-reminder|serverName|sk-\w{8}", text), path
        assert not re.findall(r"https?://[\w.-]+", text), path
        # A vendor's prompt would be the only long string.
        strings = [json.loads(one) for one in re.findall(r'"(?:[^"\\]|\\.)*"', text)]
        assert len(max(strings, key=len)) < 500, path


THIRD_PARTY_TESTS = """
import pytest
from hmz_testkit.replay import ReplaySuite
from hmz_testkit.sealed import CliSetup

class TestWalrus(ReplaySuite):
    @pytest.fixture
    def cli(self, sealed):
        sealed.configure(CliSetup({"WALRUS_URL": "$MODEL_URL/v1"}))
        return "walrus/scripted"
"""


@pytest.mark.slow
def test_a_new_driver_records_and_replays_and_its_regression_is_caught(author):
    folder = author.new("driver", "walrus")
    tests = folder / "tests/test_replay.py"
    tests.write_text(THIRD_PARTY_TESTS)
    author.install("--editable", folder)
    assert "6 passed" in author.pytest(tests, "--hmz-record")

    package = folder / "src/hmz_driver_walrus"
    (package / "_example_cli.py").unlink()
    assert "6 passed" in author.pytest(tests)

    driver = package / "_driver.py"
    ignoring = '"refusal": None and await'
    driver.write_text(driver.read_text().replace('"refusal": await', ignoring))
    report = author.pytest(tests, status=1)
    assert "1 failed, 5 passed" in report
    assert '-  "refusal": "Keep that file."' in report
