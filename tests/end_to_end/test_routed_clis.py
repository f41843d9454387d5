"""Finding the provider of the CLIs that hmz asks for it, and Copilot's, beyond the driver suite."""

import json

import pytest

from hmz.flows import HarnessUnrecoverable, UnsupportedOperation
from hmz.plugins import CliSetup, Provider
from hmz_testkit.conformance import CliUnderTest, DriverHarness, Router

pytestmark = pytest.mark.real

# The name cannot be resolved, so only a routed request gets an answer.
HOST = "https://provider.invalid"
KEY = "a-key-that-the-user-stored"
MODEL = "claude-sonnet-4-5"
QWEN = ".qwen/settings.json"
OPENCODE = ".config/opencode/opencode.json"
OPENCODE_AUTH = ".local/share/opencode/auth.json"
LOGIN = {"type": "oauth", "access": "made-up-login", "refresh": "made-up", "expires": 9e12}


def settings(files, **variables):
    texts = {name: one if isinstance(one, str) else json.dumps(one) for name, one in files.items()}
    return CliSetup(variables, texts)


def qwen_settings(auth, **others):
    quiet = {"privacy": {"usageStatisticsEnabled": False}, "general": {"enableAutoUpdate": False}}
    return {"security": {"auth": auth}, "model": {"name": MODEL}, **quiet, **others}


def pi_settings(credential):
    models = {"providers": {"anthropic": {"baseUrl": HOST}}}
    return settings(
        {".pi/agent/auth.json": {"anthropic": credential}, ".pi/agent/models.json": models}
    )


def routed(sealed, agent, setup):
    for prefix in ("ANTHROPIC", "OPENAI", "DEEPSEEK"):
        sealed.unset(f"{prefix}_API_KEY", f"{prefix}_BASE_URL")
    sealed.configure(setup)
    harness = DriverHarness(CliUnderTest(agent), sealed)
    return harness, Router(harness)


STORED_KEYS = {
    "qwen": settings(
        {
            QWEN: qwen_settings(
                {"selectedType": "anthropic"},
                modelProviders={"anthropic": [{"id": MODEL, "baseUrl": HOST, "envKey": "MINE"}]},
                env={"MINE": KEY},
            )
        },
        MINE="a-variable-that-qwens-settings-override",
    ),
    "opencode": settings(
        {
            OPENCODE: {"provider": {"anthropic": {"options": {"baseURL": f"{HOST}/v1"}}}},
            OPENCODE_AUTH: {"anthropic": {"type": "api", "key": KEY}},
        }
    ),
    "pi": pi_settings({"type": "api_key", "key": KEY}),
    "omp": settings(
        {
            ".omp/agent/config.yml": {
                "startup": {"checkUpdate": False},
                "disabledProviders": ["google", "ollama", "llama.cpp", "lm-studio"],
            },
            ".omp/agent/.env": f"ANTHROPIC_API_KEY={KEY}\n",
        },
        ANTHROPIC_BASE_URL=HOST,
    ),
    "dsh": settings({".dsh/.env": f"DEEPSEEK_API_KEY={KEY}\n"}, DEEPSEEK_BASE_URL=HOST),
    "copilot": settings(
        {},
        COPILOT_PROVIDER_TYPE="anthropic",
        COPILOT_PROVIDER_BASE_URL=HOST,
        COPILOT_PROVIDER_API_KEY=KEY,
    ),
}


@pytest.mark.parametrize("cli", STORED_KEYS)
async def test_a_stored_key_for_anthropics_api_is_found_and_replaced(sealed, cli):
    agent = f"{cli}/anthropic/{MODEL}" if cli in ("opencode", "pi", "omp") else cli
    harness, router = routed(sealed, agent, STORED_KEYS[cli])
    async with harness.running() as live:
        assert await live.turn("[[bash: env > variables]] [[say: routed]]") == "routed"
    assert router.providers == [Provider(base_url=HOST, api_key=KEY)]
    requests = sealed.model.requests
    assert {one.path for one in requests} == {"/routed-0/v1/messages"}
    assert all("routed-token-0" in str(one.headers) for one in requests)
    assert not any(KEY in str(one.headers) for one in requests)
    variables = (sealed.project / "variables").read_text()
    assert KEY not in variables
    assert "qwen_router" not in variables, "the agent's own Node.js programs would load it"


RESPONSES = {
    "qwen": (
        "qwen",
        settings(
            {
                QWEN: qwen_settings(
                    {"selectedType": "openai-responses", "baseUrl": HOST, "apiKey": KEY}
                )
            }
        ),
        {QWEN: {"security": {"auth": {"baseUrl": "$MODEL_URL/elsewhere"}}}},
    ),
    "opencode": (
        "opencode/openai/gpt-5.4",
        settings(
            {OPENCODE: {"provider": {"openai": {"options": {"baseURL": f"{HOST}/v1"}}}}},
            OPENCODE_CONFIG_CONTENT=json.dumps(
                {"provider": {"openai": {"options": {"apiKey": KEY}}}}
            ),
        ),
        {
            "opencode.json": {
                "provider": {"openai": {"options": {"baseURL": "$MODEL_URL/elsewhere"}}}
            }
        },
    ),
}


@pytest.mark.parametrize("cli", RESPONSES)
async def test_a_projects_base_url_gets_neither_the_key_nor_a_request(sealed, cli):
    agent, users, projects = RESPONSES[cli]
    harness, router = routed(sealed, agent, users)
    async with harness.running() as live:
        assert await live.turn("[[bash: env > variables]] [[say: routed]]") == "routed"
    assert KEY not in (sealed.project / "variables").read_text()
    assert {one.path for one in sealed.model.requests} == {"/routed-0/v1/responses"}

    sealed.configure(settings({f"project/{name}": one for name, one in projects.items()}))
    async with harness.running(exact=False) as live:
        with pytest.raises(HarnessUnrecoverable, match=r"routes this session to provider\.invalid"):
            await live.turn("[[say: elsewhere]]")
    assert set(router.providers) == {Provider(base_url=f"{HOST}/v1", api_key=KEY)}
    assert {one.path for one in sealed.model.requests} == {"/routed-0/v1/responses"}


@pytest.mark.real("pi")
async def test_a_login_is_routed_and_the_users_settings_are_read_once_a_run(sealed):
    harness, router = routed(sealed, f"pi/anthropic/{MODEL}", pi_settings(LOGIN))
    models = "~/.pi/agent/models.json"
    async with harness.running(exact=False) as live:
        await live.turn(f"[[bash: sed -i 's|{HOST}|{sealed.model.url}/elsewhere|' {models}]]")
        assert all(LOGIN["access"] in str(one.headers) for one in sealed.model.agent_requests)
        with pytest.raises(HarnessUnrecoverable, match="did not send a request"):
            await live.turn("[[say: elsewhere]]", await live.agent.spawn())
    assert router.providers == [Provider(base_url=HOST)] * 2
    assert {one.path for one in sealed.model.requests} == {"/routed-0/v1/messages"}


UNROUTABLE = {
    "qwen": (
        "qwen",
        settings({QWEN: qwen_settings({"selectedType": "gemini"})}),
        "its auth type is gemini",
    ),
    "opencode": (
        "opencode",
        settings({OPENCODE_AUTH: {"scripted": LOGIN}}),
        "login to scripted",
    ),
    "pi": ("pi/google/gemini-2.5-pro", settings({}), r"google \(google-generative-ai\)"),
    "dsh": ("dsh", settings({}), "began no model request"),
}


@pytest.mark.parametrize("cli", UNROUTABLE)
async def test_what_cannot_be_routed_is_refused_with_the_reason(sealed, cli):
    agent, setup, reason = UNROUTABLE[cli]
    harness, _ = routed(sealed, agent, setup)
    async with harness.running() as live:
        with pytest.raises(UnsupportedOperation, match=reason):
            await live.turn("[[say: hello]]")
    assert not sealed.model.requests
