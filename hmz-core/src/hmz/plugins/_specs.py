"""What a plugin declares. Each implementation is a `"module:name"`, imported on first use."""

import logging
import pkgutil
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from hmz.flows.errors import InputError
from hmz.plugins._drivers import Driver
from hmz.plugins._environments import EnvExtension, EnvKind
from hmz.plugins._logins import CliLogin
from hmz.plugins._observers import RunObserver
from hmz.plugins._services import Services
from hmz.plugins._session_hooks import SessionHook
from hmz.plugins._sources import FlowSource

logger = logging.getLogger("hmz.plugins")

_T = TypeVar("_T")


@dataclass(frozen=True, kw_only=True)
class NeededProgram:
    """A program that a driver needs on PATH beside its CLI."""

    program: str
    title: str
    """What people call it: "Node.js"."""
    fix: str
    """How to get it, as the end of a sentence: "install it from https://nodejs.org"."""
    oldest: str = ""
    """The oldest version that works. `hmz doctor` compares it with what `--version` prints."""

    def explain(self, driver: str, found: str = "none") -> str:
        """Say that `driver` needs this program, which version was `found`, and what to do."""
        wanted = f"{self.title} {self.oldest} or later" if self.oldest else self.title
        return f"{driver} needs {wanted}, and PATH has {found}: {self.fix}"


@dataclass(frozen=True)
class CliSetup:
    """The settings that point one CLI at hmz-testkit's scripted model.

    In values and file contents, `$MODEL_URL` is replaced with the model's base URL.

    Attributes:
        variables: Environment variables to set.
        files: The text of each file to write, by its path under HOME.
    """

    variables: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True, eq=False)
class DriverSpec:
    """An agent CLI: the `CLI` of `-a ROLE=CLI`. Declare only what the driver supports."""

    name: str
    implementation: str | Callable[[Services], Driver]
    """The `Driver` class, or a `"module:name"` from which to import it on first use."""
    program: str | None = None
    """The program that must be on PATH. `hmz doctor` runs it with `--version`."""
    mixins: Collection[type] = ()
    """The agent mixins that it supports."""
    efforts: tuple[str, ...] = ()
    """The values that the `EFFORT` of `-a` may have."""
    reports: Literal["cost", "tokens", "nothing"] = "nothing"
    """What the driver's `Spend` reports always include."""
    resumes: bool = False
    """Whether `Driver.open` honours `SessionSetup.resume`."""
    forks: bool = False
    """Whether `Driver.open` honours `SessionSetup.fork`."""
    structured_output: bool = False
    """Whether the CLI takes a schema itself. If not, the engine asks for JSON in the prompt."""
    blocks_tools: bool = False
    """Whether shell commands and edits wait for `before_tool`. If not, that hook only watches."""
    skills: bool = False
    """Whether `SessionSetup.skills` reach the agent. If not, hmz warns and runs without them."""
    instructions: bool = False
    """Whether `SessionSetup.instructions` reaches the model. A role's `_instructions` needs it."""
    install: str = ""
    """The command that installs the CLI."""
    sign_in: str = ""
    """How to sign in, as the end of a sentence: "run `walrus login`"."""
    oldest_tested: str = ""
    """The oldest version of the CLI that is tested. `hmz doctor` warns of an older one."""
    version_variables: Mapping[str, str] = field(default_factory=dict)
    """Variables without which the program refuses `--version`."""
    unverified: bool = False
    """Whether the driver has never been run on its CLI. hmz says so wherever it offers it."""
    needs: tuple[NeededProgram, ...] = ()
    """Other programs that must be on PATH. A run is refused without them."""
    memory_mib: int = 128
    """The memory that one open session takes. Turns wait if the machine cannot hold more."""
    login: CliLogin = field(default_factory=CliLogin)
    """What a container takes from this machine for the CLI. By default it takes nothing."""
    sealed: CliSetup | None = None
    """What points the CLI at the scripted model, and turns off its other traffic. With it, sealed
    tests can run the CLI and `hmz doctor --probe` can try it. It has no effect on a run."""


@dataclass(frozen=True, kw_only=True, eq=False)
class EnvKindSpec:
    """A kind of environment: the `KIND` of `-e ROLE=KIND`."""

    name: str
    implementation: str | Callable[[Services], EnvKind]
    is_local: bool = False
    """Whether its folders are on this machine."""
    is_default: bool = False
    """Whether it opens the folder that a run is started in."""
    is_isolated: bool = False
    """Whether its processes run apart from this machine's, and so may have other CLIs."""


@dataclass(frozen=True, kw_only=True, eq=False)
class EnvExtensionSpec:
    """An extension that implements `mixins` on every kind of environment."""

    name: str
    implementation: str | Callable[[Services], EnvExtension]
    mixins: Collection[type]


@dataclass(frozen=True, kw_only=True, eq=False)
class SessionHookSpec:
    """A hook that adds to every conversation's setup. Hooks run by `order`, then by name."""

    name: str
    implementation: str | Callable[[Services], SessionHook]
    order: int = 0


@dataclass(frozen=True, kw_only=True, eq=False)
class RunObserverSpec:
    """A `RunObserver`. Each run creates its own instance."""

    name: str
    implementation: str | Callable[[Services], RunObserver]


@dataclass(frozen=True, kw_only=True, eq=False)
class FlowSourceSpec:
    """A source of flows."""

    name: str
    implementation: str | Callable[[Services], FlowSource]
    prefixes: tuple[str, ...] = ()
    """The prefixes of the locations that it fetches."""


@dataclass(frozen=True, kw_only=True, eq=False)
class CommandSpec:
    """A subcommand of `hmz`: a `typer.Typer`, or a function that typer can make one of."""

    name: str
    implementation: str | Callable[..., Any]
    help: str
    is_default: bool = False
    """Whether `hmz` with no subcommand runs it."""


@dataclass(frozen=True, kw_only=True)
class ProbeResult:
    """One line of `hmz doctor --probe`. Unless it passed, `detail` also says what to do."""

    status: Literal["passed", "failed", "not probed"]
    detail: str


@dataclass(frozen=True, kw_only=True, eq=False)
class ProbeSpec:
    """A test of the driver called `name`, for `hmz doctor --probe`. It must use no account.

    The probe called `"*"` is given every driver that has none of its own.
    """

    name: str
    implementation: str | Callable[[DriverSpec], Sequence[ProbeResult]]


def implementation_of(name: str, implementation: str | Callable[..., _T]) -> Callable[..., _T]:
    """Import a spec's implementation. On failure, raise an `InputError` that names the plugin."""
    if not isinstance(implementation, str):
        return implementation
    try:
        found: Callable[..., _T] = pkgutil.resolve_name(implementation)
    except Exception as error:
        logger.warning("cannot import %s", implementation, exc_info=True)
        raise InputError(
            f"the plugin for {name!r} is broken ({type(error).__name__}: {error}): "
            "reinstall or upgrade it"
        ) from error
    return found
