"""What a `config.toml` may hold, reading one, and finding the folders that hmz uses."""

import math
import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

import platformdirs
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from hmz.config._budgets import read_budget, read_dollars, read_seconds
from hmz.engine import check_rule
from hmz.flows import Budget, InputError
from hmz.plugins import Folders, WorktreeSettings, limits, suggest

DEFAULT_BUDGET = Budget(cost=10, output_tokens=2_000_000)

_Seconds = Annotated[float, BeforeValidator(read_seconds)]
_Rate = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Dollars = Annotated[float, BeforeValidator(read_dollars)]
_Rule = Annotated[str, AfterValidator(check_rule)]
_Model = TypeVar("_Model", bound="SharedSettings")
_UNKNOWN_KEY = ("extra_forbidden", "unexpected_keyword_argument")
_TOML_HINTS = {
    "dataclass_type": "write a table",
    "tuple_type": "write a list, in brackets",
    "dict_type": "write a table",
    "model_type": "write a table",
    "string_pattern_mismatch": "a path here must start with / or ~/",
}


def find_folders() -> Folders:
    if home := os.environ.get("HMZ_HOME"):
        root = Path(os.path.expanduser(home)).absolute()
        return Folders(config=root, state=root, cache=root / "cache")
    return Folders(
        config=platformdirs.user_config_path("hmz"),
        state=platformdirs.user_state_path("hmz"),
        cache=platformdirs.user_cache_path("hmz"),
    )


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Price(_Table):
    """US dollars per million tokens. The cache rates default to the input rate."""

    input: _Rate
    output: _Rate
    cache_read: _Rate | None = None
    cache_write: _Rate | None = None


class FlowSettings(_Table):
    """A `[flows.NAME]` table: the arguments that a new run of that flow has unless given others."""

    agents: dict[str, str] = {}
    envs: dict[str, str] = {}
    params: dict[str, Any] = {}


class SharedSettings(_Table):
    """The keys that both the user's file and a project's may hold.

    Attributes:
        agent: The agent for a required role that is given none.
        budget: The limits of a run that is given none.
        flows: The default arguments of each flow, by its name or ref.
        worktree: How to prepare a new worktree.
        deny: Commands that no agent may run.
        max_cost: US dollars at which every turn is cut off.
        max_turns: How many turns may run at once.
        plugins: Each plugin's own table, by its name.
    """

    agent: str | None = None
    budget: dict[str, Any] = {}
    flows: dict[str, FlowSettings] = {}
    worktree: WorktreeSettings = WorktreeSettings()
    deny: tuple[_Rule, ...] = ()
    max_cost: _Dollars | None = None
    max_turns: Annotated[int, Field(ge=1, strict=True)] | None = None
    plugins: dict[str, dict[str, Any]] = {}

    @property
    def named_agents(self) -> dict[str, str]:
        """The default agent and those of the flows' roles, by dotted key."""
        return ({"agent": self.agent} if self.agent is not None else {}) | {
            f"flows.{name}.agents.{role}": agent
            for name, flow in self.flows.items()
            for role, agent in flow.agents.items()
        }

    @property
    def enabled_plugins(self) -> list[str]:
        """The plugins whose tables say `enabled = true`. A run is refused without them."""
        return [name for name, table in self.plugins.items() if table.get("enabled")]

    @property
    def has_max_cost(self) -> bool:
        """Whether `max_cost` is set and finite."""
        return self.max_cost is not None and self.max_cost < math.inf

    @property
    def default_budget(self) -> Budget:
        """The budget of a run that is given none. Under a `max_cost` it need have no limit."""
        default = Budget(cost=math.inf) if self.has_max_cost else DEFAULT_BUDGET
        return read_budget(self.budget, default=default)

    @classmethod
    def explain_unknown(cls, key: str) -> str:
        """Return what to tell a user whose file has this unknown key."""
        return f"not a setting: {suggest(key, cls.model_fields)}"


class Settings(SharedSettings):
    """The contents of the user's `config.toml`. It has the keys of a project's file too.

    Attributes:
        fence: False lets agents write wherever you can.
        silence: How many seconds a CLI may send nothing before its turn fails.
        unwind: How many seconds a stopped flow has to clean up.
        retry_waits: The seconds before each retry of a failed prompt.
        writable: Paths that every role may write.
        accounts: The environment variables of each account, by its name.
        fallbacks: The agents to try, in order, when the agent in the key keeps failing.
        prices: Rates that replace the published ones, by model.
    """

    fence: bool = True
    silence: Annotated[_Seconds, Field(gt=0)] = 30 * 60
    unwind: Annotated[_Seconds, Field(gt=0)] = 15 * 60
    retry_waits: tuple[_Seconds, ...] = (1, 3, 9, 27, 60)
    writable: tuple[Annotated[str, Field(pattern=r"^(/|~/)")], ...] = ()
    accounts: dict[str, dict[str, str]] = Field(default={}, repr=False)
    fallbacks: dict[str, tuple[str, ...]] = {}
    prices: dict[str, Price] = {}

    @classmethod
    def defaults(cls) -> Self:
        """Return the settings of a user who has no `config.toml`."""
        return cls()


def decode_saved(data: bytes) -> str:
    """Decode text as editors save it: UTF-8 with or without a BOM, or UTF-16 with one."""
    return data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")


def read_settings(file: Path) -> Settings:
    """Read the user's settings file, which need not exist."""
    return read_file(file, Settings)


def read_file(file: Path, model: type[_Model]) -> _Model:
    """Read a settings file. An `InputError` names the key, but not its value: it may be secret."""
    try:
        with file.open("rb") as stream:
            data = stream.read(limits.SETTINGS_BYTES + 1)
        if len(data) > limits.SETTINGS_BYTES:
            raise ValueError(f"it is over {limits.SETTINGS_BYTES // limits.MIB} MiB")
        settings = model.model_validate(tomllib.loads(decode_saved(data)))
        _ = settings.default_budget
    except FileNotFoundError:
        return model()
    except ValidationError as error:
        raise InputError(f"{file}: {': '.join(first_problem(error, model))}") from None
    except UnicodeDecodeError:
        raise InputError(f"{file}: this is not UTF-8 text: save it as that") from None
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{file}: {getattr(error, 'strerror', None) or error}") from None
    return settings


def first_problem(error: ValidationError, model: type[SharedSettings]) -> tuple[str, str]:
    """Return the dotted key that is wrong, and what to do about it."""
    detail = error.errors()[0]
    *table, key = map(str, detail["loc"])
    if detail["type"] not in _UNKNOWN_KEY:
        problem = _TOML_HINTS.get(detail["type"]) or detail["msg"].removeprefix("Value error, ")
    elif not table:
        problem = model.explain_unknown(key)
    elif key in Settings.model_fields:
        problem = "not a setting of this table: move it above the first [table]"
    else:
        tables = {"prices": Price, "flows": FlowSettings, "worktree": WorktreeSettings}
        problem = f"not a setting: {suggest(key, tables[table[0]].__annotations__)}"
    return ".".join([*table, key]), problem
