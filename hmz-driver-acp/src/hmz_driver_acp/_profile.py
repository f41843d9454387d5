"""All that differs between one ACP CLI and another."""

import hashlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field

from hmz.plugins import Machine, SessionSetup


@dataclass(frozen=True, kw_only=True)
class Launch:
    """How one session's process is started."""

    argv: Sequence[str]
    variables: Mapping[str, str | None] = field(repr=False)
    readable: Sequence[str] = ()
    writable: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Profile:
    """A CLI. The defaults assume nothing beyond the protocol."""

    name: str
    prepare: Callable[[SessionSetup, Machine], Awaitable[Launch]]
    options: Mapping[str, str] = field(default_factory=dict)
    """Config options to set on every session, by id."""
    model_name: str = r"(.*)"
    """Picks a model's own name out of a value of the model option."""
    goes_offline: bool = False
    """Whether `prepare` removes the web tools of a role with `online=NONE`."""
    reports_failures: bool = False
    """Whether a provider's failure is always an error, so that silence after a tool is none."""
    reports_usage: bool = False
    """Whether an update's `_meta.usage` is what one model request used."""
    totals_method: str | None = None
    """A request for the session's tokens so far, with those that no update reported."""
    has_bridge: bool = False
    """Whether `prepare` loads a plugin into the CLI, without which no turn may be taken."""


async def place_file(machine: Machine, name: str, data: bytes) -> str:
    """Write a helper in the run's folder, where no other content can take its path."""
    path = f"{machine.run_folder}/acp-{hashlib.sha256(data).hexdigest()[:12]}/{name}"
    await machine.write(path, data)
    return path
