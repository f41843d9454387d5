"""Which provider Kimi would use, and that routed sessions share a server."""

import asyncio
import json

import psutil
import pytest

from hmz.flows import HarnessRefused, UnsupportedOperation
from hmz.plugins import events
from hmz_driver_kimi._config import Models
from hmz_driver_kimi._routing import Route
from hmz_testkit.conformance import CliUnderTest, DriverHarness, Router

MOONSHOT = "https://api.moonshot.ai/v1"
MORE_SETTINGS = """
[secondary_model]
model = "kimi-k2.5"

[[hooks]]
event = "SubagentStart"
command = 'echo "é" > "hooked"'
timeout = 30
"""
VARIABLES = {"MINE": "named", "OPENAI_API_KEY": "usual", "OPENAI_BASE_URL": "http://usual/v1"}


def route(provider, model=None, **config):
    config |= {"providers": {"p": provider}, "models": {"m": {"provider": "p", **(model or {})}}}
    return Route.of(config, Models("m", {}, False), VARIABLES)


@pytest.mark.parametrize(
    ("provider", "model", "url", "key"),
    [
        ({"type": "kimi", "api_key_env": "MINE"}, {}, MOONSHOT, "named"),
        ({"type": "kimi", "api_key": "", "oauth": {"key": "k"}}, {}, MOONSHOT, None),
        ({"type": "openai"}, {}, "http://usual/v1", "usual"),
        ({"type": "openai", "env": {"OPENAI_API_KEY": "own"}}, {}, "http://usual/v1", "own"),
        ({"type": "anthropic", "base_url": "http://p/v1/"}, {}, "http://p", None),
        (
            {"type": "kimi", "api_key": "p"},
            {"api_key": "m", "base_url": "http://m"},
            "http://m",
            "m",
        ),
    ],
)
def test_the_provider_follows_kimis_precedence(provider, model, url, key):
    found = route(provider, model).provider()
    assert (found.base_url, found.api_key) == (url, key)


def test_another_api_and_a_missing_key_are_named():
    with pytest.raises(UnsupportedOperation, match="'google-genai'"):
        route({"type": "google-genai"}).provider()
    with pytest.raises(HarnessRefused, match="from ABSENT, which is not set"):
        route({"type": "kimi", "api_key_env": "ABSENT"}).provider()


def test_a_servers_settings_are_the_users_without_models_and_keys():
    one = route({"type": "kimi", "api_key": "secret"}, default_model="m", telemetry=False)
    expected = {"telemetry": False, "providers": {"p": {"type": "kimi"}}}
    assert json.loads(one.server_config()) == expected


@pytest.mark.real
async def test_routed_sessions_and_their_subagents_share_a_server_without_the_key(sealed):
    harness = DriverHarness(CliUnderTest("kimi"), sealed)
    router, config = Router(harness), sealed.home / ".kimi-code" / "config.toml"
    config.write_text(settings := config.read_text() + MORE_SETTINGS)
    url = f"{sealed.model.url}/mine/v1"
    sealed.export(KIMI_MODEL_NAME="kimi-k3", KIMI_MODEL_API_KEY="my-key", KIMI_MODEL_BASE_URL=url)
    subagent = '[[tool: Agent {"description": "Count.", "prompt": "Count."}]]'
    async with harness.running() as live:
        sessions = [await live.agent.spawn() for _ in range(4)]
        await asyncio.gather(*(live.turn(subagent, one) for one in sessions))
        processes = psutil.Process().children(recursive=True)
        [relay] = [one for one in processes if "relay.mjs" in " ".join(one.cmdline())]
        assert "my-key" not in relay.environ().values()

    assert {(one.base_url, one.api_key) for one in router.providers} == {(url, "my-key")}
    assert [len(router.requests_to(one)) for one in router.endpoints] == [3] * 4
    assert {one.model for one in sealed.model.requests} == {"kimi-k3"}
    assert {one.model for one in harness.seen(events.Spent)} == {"kimi-k3"}
    assert any("secondary model is off" in one.text for one in harness.seen(events.Notice))
    assert config.read_text() == settings
    assert (sealed.project / "hooked").read_text() == "é\n"
