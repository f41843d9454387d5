"""Sending Copilot's requests elsewhere. Its provider comes only from variables, never a file."""

from collections.abc import Mapping

from hmz.flows import UnsupportedOperation
from hmz.plugins import Json, ModelEndpoint, Provider, no_proxy_for_loopback

# In Copilot's order of precedence.
_KEY_FIELDS = {
    "bearerToken": "COPILOT_PROVIDER_BEARER_TOKEN",
    "apiKey": "COPILOT_PROVIDER_API_KEY",
}


def find_provider(settings: Json) -> Provider:
    """Return the provider that a session's `provider` parameter describes."""
    if not settings:
        raise UnsupportedOperation("it uses GitHub's own service, not COPILOT_PROVIDER_BASE_URL")
    if (kind := settings.get("type", "openai")) not in ("openai", "anthropic"):
        raise UnsupportedOperation(f"its provider's type is {kind}")
    if "apiKeyCommand" in settings:
        raise UnsupportedOperation("its key comes from COPILOT_PROVIDER_API_KEY_COMMAND")
    key = next(filter(None, map(settings.get, _KEY_FIELDS)), None)
    return Provider(base_url=settings["baseUrl"], api_key=key)


def routed_provider(settings: Json, endpoint: ModelEndpoint) -> Json:
    """Return a session's `provider` parameter with `endpoint` in it."""
    tokens = {field: endpoint.token for field in _KEY_FIELDS if field in settings}
    return settings | tokens | {"baseUrl": endpoint.base_url, "transport": "http"}


def routed_variables(variables: Mapping[str, str]) -> dict[str, str | None]:
    """Return the variables of a process whose session has an endpoint."""
    return {**dict.fromkeys(_KEY_FIELDS.values()), **no_proxy_for_loopback(variables)}
