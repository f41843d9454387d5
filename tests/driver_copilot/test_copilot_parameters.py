from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from hmz.flows import (
    HarnessDropped,
    HarnessRefused,
    HarnessThrottled,
    HarnessUnrecoverable,
    Permission,
    PermissionKind,
    UnsupportedOperation,
)
from hmz.plugins import Fence, SessionSetup
from hmz_driver_copilot._launch import launch, session_parameters
from hmz_driver_copilot._messages import Error
from hmz_driver_copilot._routing import find_provider


async def parameters(model="", online=PermissionKind.ALL, **provider):
    variables = {f"COPILOT_PROVIDER_{name}": value for name, value in provider.items()}
    setup = SessionSetup(fence=Fence(Permission(online=online), "/work"), model=model)
    return await session_parameters(setup, SimpleNamespace(variables=variables))


async def test_a_github_login_gets_no_provider_and_copilots_own_model():
    assert not {"provider", "model"} & (await parameters()).keys()


async def test_the_providers_variables_are_translated_and_a_roles_model_wins():
    variables = {
        "BASE_URL": "http://127.0.0.1:1",
        "HEADERS": "A: b:c\\nD: e",
        "MAX_OUTPUT_TOKENS": "7",
        "MODEL_ID": "gpt-5.4",
        "WIRE_MODEL": "mine",
    }
    common = {"baseUrl": "http://127.0.0.1:1", "headers": {"A": "b:c", "D": "e"}}
    common["maxOutputTokens"] = 7
    default, chosen = await parameters(**variables), await parameters("o3", **variables)
    assert default["provider"] == common | {"modelId": "gpt-5.4", "wireModel": "mine"}
    assert (default["model"], chosen["model"], chosen["provider"]) == ("gpt-5.4", "o3", common)
    with pytest.raises(HarnessUnrecoverable, match="MAX_OUTPUT_TOKENS must be a whole number"):
        await parameters(**variables | {"MAX_OUTPUT_TOKENS": "many"})


async def test_it_may_write_its_folders_in_the_accounts_home():
    machine = AsyncMock(home="/home/user", variables={})
    setup = SessionSetup(fence=Fence(Permission(), "/work"), variables={"HOME": "/account"})
    await launch(setup, machine)
    writable = machine.start.call_args.kwargs["fence"].writable
    assert {"/account/.copilot", "/account/.cache/copilot"} <= set(writable)


async def test_only_an_offline_role_loses_the_web_tools():
    """The conformance suite cannot tell, because a sealed Copilot has none."""
    online, offline = await parameters(), await parameters(online=PermissionKind.NONE)
    assert {*offline["excludedTools"]} - {*online["excludedTools"]} == {"web_fetch", "web_search"}
    assert (online.get("disabledMcpServers"), offline["disabledMcpServers"]) == (
        None,
        ["github-mcp-server"],
    )


@pytest.mark.parametrize(
    ("kind", "message", "failure"),
    [
        ("query", "InvalidArg, No GitHub OAuth token or Copilot HMAC key provided", HarnessRefused),
        ("query", "Failed to get response from the AI model; retried 5 times", HarnessDropped),
        ("quota", "You have no quota", HarnessThrottled),
    ],
)
def test_an_error_with_no_status_is_typed(kind, message, failure):
    assert type(Error(errorType=kind, message=message).failure()) is failure


@pytest.mark.parametrize(
    ("variables", "reason"),
    [
        ({"API_KEY": "key"}, "GitHub's own service"),
        ({"BASE_URL": "http://127.0.0.1:1", "TYPE": "azure"}, "type is azure"),
        ({"BASE_URL": "http://127.0.0.1:1", "API_KEY_COMMAND": "true"}, "API_KEY_COMMAND"),
    ],
)
async def test_only_a_plain_provider_of_the_users_own_can_be_routed(variables, reason):
    with pytest.raises(UnsupportedOperation, match=reason):
        find_provider((await parameters(**variables)).get("provider", {}))
