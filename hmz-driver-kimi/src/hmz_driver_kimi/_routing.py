"""Finding the provider that Kimi would use, and the settings that send a session elsewhere.

A routed session runs under a model alias of its own, which holds its endpoint. So it can share a
server, whose settings have no other model and no key.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from hmz.flows.errors import HarnessRefused, UnsupportedOperation
from hmz.plugins import Json, ModelEndpoint, Provider
from hmz_driver_kimi._config import ENV_MODEL_ALIAS, Models

# For each type of provider: the prefix of its variables, and its default URL.
_TYPES = {
    "kimi": ("KIMI", "https://api.moonshot.ai/v1"),
    "openai": ("OPENAI", "https://api.openai.com/v1"),
    "openai_responses": ("OPENAI", "https://api.openai.com/v1"),
    "anthropic": ("ANTHROPIC", "https://api.anthropic.com"),
}
_ENV_PROVIDER = "hmz-variables"
_ENV_MODEL_VARIABLES = ("KIMI_MODEL_NAME", "KIMI_MODEL_API_KEY", "KIMI_MODEL_BASE_URL")
_SECONDARY_VARIABLE = "KIMI_SECONDARY_MODEL"
_MODEL_SETTINGS = ("models", "default_model", "secondary_model")
_KEY_SETTINGS = ("api_key", "api_key_env", "env", "source")


@dataclass(frozen=True)
class Route:
    """One of the user's models, and how Kimi would reach it."""

    config: Json = field(repr=False)
    models: Models
    model: Json = field(repr=False)
    variables: Mapping[str, str] = field(repr=False)

    @classmethod
    def of(cls, config: Json, models: Models, variables: Mapping[str, str]) -> "Route":
        if models.chosen != ENV_MODEL_ALIAS:
            return cls(config, models, config["models"][models.chosen], variables)
        provider, model = _from_variables(variables)
        providers = {**config.get("providers", {}), _ENV_PROVIDER: provider}
        return cls(config | {"providers": providers}, models, model, variables)

    def provider(self) -> Provider:
        """Apply Kimi's precedence: the model, its provider, that one's `env`, the environment."""
        settings = self._provider_settings
        type = settings.get("type") or self.model.get("protocol", "")
        protocol = self.model.get("protocol") or type
        for name in (type, protocol):
            if name not in _TYPES:
                raise UnsupportedOperation(f"its model's provider is of the type {name!r}")
        prefix, default_url = _TYPES[type]
        # For its own type, Kimi's default URL comes before the environment.
        inherited = {**self.variables, "KIMI_BASE_URL": "", **settings.get("env", {})}
        urls = self.model.get("base_url"), settings.get("base_url")
        url = next(filter(None, (*urls, inherited.get(f"{prefix}_BASE_URL"))), default_url)
        url = url.strip().rstrip("/")
        return Provider(
            base_url=url.removesuffix("/v1") if protocol == "anthropic" else url,
            api_key=self._key(inherited.get(f"{prefix}_API_KEY")),
        )

    @property
    def has_secondary_model(self) -> bool:
        """Whether the user gives subagents another model, which a routed session cannot reach."""
        return bool(self.config.get("secondary_model") or self.variables.get(_SECONDARY_VARIABLE))

    @property
    def unset_variables(self) -> frozenset[str]:
        """The variables that hold a key, or that would add a model."""
        named = (one.get("api_key_env") for one in self.config.get("providers", {}).values())
        usual = (f"{prefix}_API_KEY" for prefix, _ in _TYPES.values())
        return frozenset(filter(None, (*named, *usual, *_ENV_MODEL_VARIABLES, _SECONDARY_VARIABLE)))

    def server_config(self) -> str:
        """Return the user's settings as JSON, without their models and keys."""
        providers = self.config.get("providers", {})
        config = _without(self.config, _MODEL_SETTINGS)
        config["providers"] = {id: _without(one, _KEY_SETTINGS) for id, one in providers.items()}
        return json.dumps(config, default=str)

    def model_at(self, endpoint: ModelEndpoint) -> Json:
        """Return the settings of this model, served at `endpoint`."""
        token = {"api_key": endpoint.token} if endpoint.token else {}
        return {**self.model, "base_url": endpoint.base_url, **token}

    @property
    def _provider_settings(self) -> Json:
        names = self.model.get("provider_id"), self.model.get("provider")
        id = next(filter(None, names), self.config.get("default_provider"))
        settings: Json = self.config.get("providers", {}).get(id, {})
        return settings

    def _key(self, inherited: str | None) -> str | None:
        for settings in (self.model, self._provider_settings):
            if key := str(settings.get("api_key", "")).strip():
                return key
            if settings.get("oauth"):
                return None
            if name := settings.get("api_key_env"):
                if key := self.variables.get(name, "").strip():
                    return key
                raise HarnessRefused(
                    f"kimi: its provider takes its key from {name}, which is not set"
                )
        return inherited or None


def _from_variables(variables: Mapping[str, str]) -> tuple[Json, Json]:
    """Return the provider and the model that the KIMI_MODEL_ variables define."""

    def get(name: str) -> str:
        return variables.get(f"KIMI_MODEL_{name}", "").strip()

    def count(name: str) -> int | None:
        if get(name) and not get(name).isdecimal():
            raise HarnessRefused(f"kimi: KIMI_MODEL_{name} must be a positive integer")
        return int(get(name)) if get(name) else None

    provider = {
        "type": get("PROVIDER_TYPE").lower() or "kimi",
        "base_url": get("BASE_URL"),
        "api_key_env": "KIMI_MODEL_API_KEY",
    }
    model: Json = {
        "provider": _ENV_PROVIDER,
        "model": get("NAME"),
        "max_context_size": count("MAX_CONTEXT_SIZE") or 262144,
        "max_output_size": count("MAX_OUTPUT_SIZE"),
        "capabilities": re.findall(r"\w+", get("CAPABILITIES").lower()) or ["image_in", "thinking"],
        "reasoning_key": get("REASONING_KEY"),
    }
    model = {name: value for name, value in model.items() if value}
    if adaptive := get("ADAPTIVE_THINKING").lower():
        model["adaptive_thinking"] = adaptive in ("1", "true", "yes", "on")
    return provider, model


def _without(table: Json, names: tuple[str, ...]) -> Json:
    return {name: value for name, value in table.items() if name not in names}
