"""Which provider Codex would use, and what an endpoint keeps of it."""

import asyncio
import json

import psutil
import pytest

from hmz.flows import UnsupportedOperation
from hmz_testkit.conformance import Router

pytestmark = pytest.mark.real


async def test_routed_sessions_share_a_server_and_keep_the_first_providers_headers(codex, sealed):
    router, config = Router(codex), sealed.home / ".codex" / "config.toml"
    text = config.read_text().replace("OPENAI_API_KEY", "MY_KEY")
    config.write_text(
        f'{text}http_headers = {{ x-team = "a" }}\nenv_http_headers = {{ x-b = "B" }}'
    )
    sealed.export(MY_KEY="my-own-key", B="b")
    async with codex.running() as live:
        await live.turn("[[bash: env > variables]]")
        config.write_text(text.replace("/v1", "/agents"))
        sessions = [await live.agent.spawn() for _ in range(3)]
        await asyncio.gather(*(live.turn("Hello.", one) for one in sessions))
        [server] = [one for one in psutil.Process().children(True) if one.name() == "codex"]
        assert "my-own-key" not in server.environ().values()

    assert {(one.base_url, one.api_key) for one in router.providers} == {
        (f"{sealed.model.url}/v1", "my-own-key")
    }
    assert all(map(router.requests_to, router.endpoints))
    assert {(one.headers["x-team"], one.headers["x-b"]) for one in sealed.model.requests} == {
        ("a", "b")
    }


async def test_the_key_that_codex_login_saved_is_replaced(codex, sealed):
    router, home = Router(codex), sealed.home / ".codex"
    (home / "config.toml").write_text(f'openai_base_url = "{sealed.model.url}/mine"')
    (home / "auth.json").write_text(json.dumps({"auth_mode": "apikey", "OPENAI_API_KEY": "saved"}))
    async with codex.running() as live:
        await live.turn("Hello.")
    [provider] = router.providers
    assert (provider.base_url, provider.api_key) == (f"{sealed.model.url}/mine", "saved")
    [request] = sealed.model.requests
    assert request.headers["authorization"] == "Bearer routed-token-0"


async def test_a_cloud_account_cannot_be_routed(codex, sealed):
    Router(codex)
    sealed.export(AWS_EC2_METADATA_DISABLED="true")
    (sealed.home / ".codex" / "config.toml").write_text('model_provider = "amazon-bedrock"')
    async with codex.running() as live:
        with pytest.raises(UnsupportedOperation, match="its provider, amazon-bedrock, is not"):
            await live.turn("Hello.")
