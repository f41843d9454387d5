"""What happens when a new version of a CLI renames or retypes a field that hmz relies on."""

import json
import re
from importlib import resources

import pytest

from hmz.flows import HarnessUnrecoverable
from hmz.plugins import UnreadableMessage, events
from hmz_testkit.conformance import CliUnderTest, Trial

pytestmark = pytest.mark.real


def changed(sealed, agent, pattern, replacement):
    """Return a trial in which every line that the CLI prints has `pattern` replaced."""
    trial = Trial(CliUnderTest(agent), sealed)
    trial.wiretap().tamper = lambda _, line: re.sub(pattern, replacement, line.decode()).encode()
    return trial


def warnings(trial):
    return [one.text for one in trial.seen(events.Notice) if one.level == "warning"]


@pytest.mark.parametrize(
    ("agent", "pattern", "replacement", "field"),
    [
        ("qwen", "totalTokens", "sum", "totalTokens"),
        ("qwen", r'"cached":(\d+)', r'"hits":\1', "cached"),
        ("qwen", "stopReason", "outcome", "stopReason"),
        ("qwen", '"text":"done"', '"body":"done"', "text"),
        ("opencode", r'"output_tokens":\d+', '"output_tokens":null', "output_tokens"),
    ],
)
async def test_unreadable_usage_or_an_unreadable_result_fails_the_turn(
    sealed, agent, pattern, replacement, field
):
    async with changed(sealed, agent, pattern, replacement).running(exact=False) as stage:
        with pytest.raises(UnreadableMessage, match=field):
            await stage.turn("[[say: done]]")


async def test_a_turn_whose_usage_never_arrives_gives_a_warning(sealed):
    trial = changed(sealed, "opencode", "_hmz/spent", "_hmz/novelty")
    async with trial.running(exact=False) as stage:
        assert await stage.turn("[[say: done]]") == "done"
    assert sum("reported no usage" in text for text in warnings(trial)) == 1


async def test_an_unknown_stop_reason_is_not_a_success(sealed):
    async with changed(sealed, "qwen", "end_turn", "crashed").running() as stage:
        with pytest.raises(HarnessUnrecoverable, match="unknown reason: crashed"):
            await stage.turn("[[say: done]]")


@pytest.mark.parametrize(
    ("cost", "warned"), [('"cost":null', 0), ('"price":1', 1), ('"cost":"1"', 1)]
)
async def test_opencodes_tokens_are_priced_with_a_warning_if_its_cost_is_unreadable(
    sealed, cost, warned
):
    usage = r'"model":"scripted/scripted"(,"input_tokens".*)"cost":[^,}]+'
    trial = changed(sealed, "opencode", usage, rf'"model":"anthropic/claude-sonnet-5-5"\1{cost}')
    async with trial.running() as stage:
        await stage.turn("[[say: done]]")
    # 100 tokens in at $2 a million, and 10 out at $10.
    assert stage.run.usage.cost == pytest.approx(0.0003)
    assert sum("no readable cost" in text for text in warnings(trial)) == warned


@pytest.mark.real("opencode")
def test_the_bridge_passes_on_usage_whose_fields_were_renamed(sealed):
    sealed.require("opencode")
    bridge = resources.files("hmz_driver_acp").joinpath("opencode_bridge.js").read_text()
    (sealed.project / "bridge.mjs").write_text(bridge)
    (sealed.project / "main.mjs").write_text("""
        import bridge from "./bridge.mjs"
        const part = { type: "step-finish", price: 1, tokens: { input: 5, out: 2 } }
        await (await bridge({}, {})).event({ event: { properties: { part } } })
    """)
    printed = sealed.run("node", str(sealed.project / "main.mjs"), "acp").stdout
    assert json.loads(printed.splitlines()[-1])["params"] == {
        "input_tokens": 5,
        "output_tokens": None,
    }
