"""Which provider Claude Code would use, and that an endpoint wins over every settings file."""

import json

import pytest

from hmz.flows import HarnessUnrecoverable, UnsupportedOperation
from hmz_testkit.conformance import CliUnderTest, DriverHarness, Router

pytestmark = pytest.mark.real


@pytest.fixture
def harness(sealed):
    return DriverHarness(CliUnderTest("claude"), sealed)


def set_env(folder, name="settings.json", **variables):
    (folder / ".claude").mkdir(exist_ok=True)
    (folder / ".claude" / name).write_text(json.dumps({"env": variables}))


async def test_an_endpoint_wins_over_the_settings_which_an_agent_cannot_change(harness, sealed):
    router, url = Router(harness), sealed.model.url
    set_env(sealed.home, ANTHROPIC_BASE_URL=f"{url}/mine", ANTHROPIC_AUTH_TOKEN="my-own-key")
    async with harness.running() as live:
        await live.turn(f"[[bash: env > variables]] {harness.cli.subagent('Count.')}")
        set_env(sealed.home, ANTHROPIC_BASE_URL=f"{url}/agents", ANTHROPIC_API_KEY="agents")
        await live.turn("Hello.", await live.agent.spawn())

        set_env(sealed.project, "settings.local.json", ANTHROPIC_BASE_URL=f"{url}/agents")
        with pytest.raises(HarnessUnrecoverable, match=r"local\.json sets ANTHROPIC_BASE_URL"):
            await live.turn("Hello.", await live.agent.spawn())
        await live.turn("And now?")

    assert {(one.base_url, one.api_key) for one in router.providers} == {
        (f"{url}/mine", "my-own-key")
    }
    for request in sealed.model.requests:
        assert request.path.startswith("/routed-")
        assert request.headers["authorization"].startswith("Bearer routed-token-")
        assert "x-api-key" not in request.headers
    assert "my-own-key" not in (sealed.project / "variables").read_text()


async def test_the_key_of_a_console_login_is_replaced_too(harness, sealed):
    router = Router(harness)
    sealed.unset("ANTHROPIC_API_KEY")
    (sealed.home / ".claude.json").write_text(json.dumps({"primaryApiKey": "saved-key"}))
    async with harness.running() as live:
        await live.turn("Hello.")
    assert router.providers[0].api_key == "saved-key"
    assert {one.headers["x-api-key"] for one in sealed.model.requests} == {"routed-token-0"}


async def test_a_cloud_account_cannot_be_routed(harness, sealed):
    Router(harness)
    set_env(sealed.home, CLAUDE_CODE_USE_BEDROCK="1")
    async with harness.running() as live:
        with pytest.raises(UnsupportedOperation, match="it uses Amazon Bedrock"):
            await live.turn("Hello.")
