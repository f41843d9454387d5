"""The options of a run that override settings, such as `--max-cost`, and that a resumption keeps.

They are a JSON object with keys of `Settings`, in which a `max_cost` of None lifts that limit.
It may also hold switches, each of which sets `enabled` in the `[plugins.NAME]` table of its name.
"""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from hmz.config._settings import Settings, first_problem
from hmz.flows import InputError

_SWITCHES = ("gateway",)


def read_options(given: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Check the options that a caller gave, and drop those left out. Paths start from `folder`."""
    options = {name: value for name, value in given.items() if value is not None}
    switches = {name: options.pop(name) for name in _SWITCHES if name in options}
    for name, value in switches.items():
        if not isinstance(value, bool):
            raise InputError(f"{name} must be True or False, not {value!r}")
    for name in options.keys() & {"deny", "writable"}:
        options[name] = _listed(options[name])
    if "writable" in options:
        options["writable"] = [_absolute(path, folder) for path in options["writable"]]
    try:
        checked = Settings.model_validate(options)
    except ValidationError as error:
        key, problem = first_problem(error, Settings)
        raise InputError(f"--{key.partition('.')[0].replace('_', '-')}: {problem}") from None
    return _as_json(checked, options) | switches


def options_over(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """Combine two sets of options. Lists add up, and other values of `above` win."""
    return dict(below) | {
        name: [*dict.fromkeys((*below.get(name, ()), *value))] if isinstance(value, list) else value
        for name, value in above.items()
    }


def with_options(settings: Settings, options: Mapping[str, Any]) -> Settings:
    known = {name: value for name, value in options.items() if name in Settings.model_fields}
    merged = options_over({name: getattr(settings, name) for name in known}, known)
    merged["plugins"] = settings.plugins | {
        name: settings.plugins.get(name, {}) | {"enabled": options[name]}
        for name in _SWITCHES
        if name in options
    }
    return settings.model_copy(
        update={
            name: tuple(value) if isinstance(value, list) else value
            for name, value in merged.items()
        }
    )


def options_to_record(settings: Settings, options: Mapping[str, Any]) -> dict[str, Any]:
    """Add the limits that came from files, so that editing those cannot loosen a resumed run."""
    limits = [
        name for name in ("max_cost", "max_turns", "deny") if getattr(settings, name) is not None
    ]
    switches = {name: True for name in _SWITCHES if name in settings.enabled_plugins}
    return dict(options) | _as_json(settings, limits) | switches


def _as_json(settings: Settings, names: Iterable[str]) -> dict[str, Any]:
    values = {name: getattr(settings, name) for name in names}
    return {
        name: list(value) if isinstance(value, tuple) else None if value == math.inf else value
        for name, value in values.items()
        if value != ()
    }


def _listed(values: str | Sequence[Any]) -> list[Any]:
    return [values] if isinstance(values, str | os.PathLike) else list(values)


def _absolute(path: str | os.PathLike[str], folder: Path) -> str:
    """Leave `~/` for the machine that the agent works on to expand."""
    text = os.fspath(path)
    if not text or "\0" in text:
        raise InputError(f"--writable needs a path, not {text!r}")
    return text if text.startswith("~/") else os.path.normpath(folder / os.path.expanduser(text))
