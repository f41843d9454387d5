"""What hmz must know of Kimi's own settings: where they are, and the models that they name."""

import posixpath
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass

from hmz.flows.errors import EnvFileNotFound, HarnessMissing, HarnessRefused, ModelUnavailable
from hmz.plugins import Machine, SessionSetup, suggest
from hmz_driver_kimi._installation import check_installation

_ALIAS_OF_KIMI_MODEL_NAME = "__kimi_env_model__"


def kimi_home(setup: SessionSetup, machine: Machine) -> str:
    """Where Kimi keeps this account's settings, login and sessions."""
    variables = {**machine.variables, **setup.variables}
    default = f"{variables.get('HOME') or machine.home}/.kimi-code"
    return posixpath.join(setup.workdir, variables.get("KIMI_CODE_HOME") or default)


@dataclass(frozen=True)
class Models:
    """Kimi speaks of a model by its alias, and prices go by the provider's name for it."""

    chosen: str
    names: Mapping[str, str]

    def name_of(self, alias: str) -> str:
        return self.names.get(alias, alias)


async def read_models(setup: SessionSetup, machine: Machine) -> Models:
    """The configured models, and the alias of the one that `setup` means."""
    file = f"{kimi_home(setup, machine)}/config.toml"
    try:
        config = tomllib.loads((await machine.read(file)).decode("utf-8-sig"))
        names = {alias: one.get("model", alias) for alias, one in config.get("models", {}).items()}
    except EnvFileNotFound:
        config, names = {}, {}
    except (ValueError, AttributeError) as error:
        raise HarnessMissing(f"kimi's settings in {file} cannot be read: {error}") from error
    default = config.get("default_model")
    if name := {**machine.variables, **setup.variables}.get("KIMI_MODEL_NAME", "").strip():
        default = _ALIAS_OF_KIMI_MODEL_NAME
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
    return Models(aliases[wanted], names)
