"""Finding Kimi's settings, and reading the models that they define."""

import posixpath
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace

from hmz.flows.errors import EnvFileNotFound, HarnessMissing, HarnessRefused, ModelUnavailable
from hmz.plugins import Json, Machine, SessionSetup, suggest
from hmz_driver_kimi._installation import check_installation

# Kimi's alias for the model that the KIMI_MODEL_NAME variable names.
ENV_MODEL_ALIAS = "__kimi_env_model__"
_SUBSCRIPTION_PROVIDER = "managed:kimi-code"


def kimi_home(setup: SessionSetup, machine: Machine) -> str:
    """Return the folder where Kimi keeps this account's settings, login and sessions."""
    variables = {**machine.variables, **setup.variables}
    default = f"{variables.get('HOME') or machine.home}/.kimi-code"
    return posixpath.join(setup.workdir, variables.get("KIMI_CODE_HOME") or default)


def config_file(setup: SessionSetup, machine: Machine) -> str:
    return f"{kimi_home(setup, machine)}/config.toml"


@dataclass(frozen=True)
class Models:
    """Maps Kimi's model aliases to the providers' names, which are what prices use."""

    chosen: str
    names: Mapping[str, str]
    is_subscription: bool
    """Whether the chosen model is served under a Kimi Code login."""

    def name_of(self, alias: str) -> str:
        return self.names.get(alias, alias)

    def under_alias(self, alias: str) -> "Models":
        """Return these models, with the chosen one under a new alias."""
        return replace(self, chosen=alias, names={**self.names, alias: self.name_of(self.chosen)})


async def read_config(setup: SessionSetup, machine: Machine) -> Json:
    """Return the contents of the user's config.toml."""
    file = config_file(setup, machine)
    try:
        config = tomllib.loads((await machine.read(file)).decode("utf-8-sig"))
        for name in ("models", "providers"):
            tables = config.get(name, {})
            if not isinstance(tables, dict) or not all(
                isinstance(t, dict) for t in tables.values()
            ):
                raise ValueError(f"each of its {name} must be a table")
    except EnvFileNotFound:
        return {}
    except ValueError as error:
        raise HarnessMissing(f"kimi's settings in {file} cannot be read: {error}") from error
    return config


async def read_models(setup: SessionSetup, machine: Machine, config: Json | None = None) -> Models:
    """Return the models in `config`, or else the user's, and the one that `setup` selects."""
    file = config_file(setup, machine)
    config = await read_config(setup, machine) if config is None else config
    names = {alias: one.get("model", alias) for alias, one in config.get("models", {}).items()}
    default = config.get("default_model")
    if name := {**machine.variables, **setup.variables}.get("KIMI_MODEL_NAME", "").strip():
        default = ENV_MODEL_ALIAS
        names[default] = name
    if not names:
        await check_installation(setup, machine)
        raise HarnessRefused(f"kimi has no models in {file}")
    wanted = setup.model or default
    if not wanted:
        raise ModelUnavailable(f"{file} has no default_model: choose from {', '.join(names)}")
    aliases = {name: alias for alias, name in names.items()} | {alias: alias for alias in names}
    if wanted not in aliases:
        raise ModelUnavailable(f"{file} has no model {wanted!r}: {suggest(wanted, aliases)}")
    provider = config.get("models", {}).get(aliases[wanted], {}).get("provider")
    return Models(aliases[wanted], names, provider == _SUBSCRIPTION_PROVIDER)
