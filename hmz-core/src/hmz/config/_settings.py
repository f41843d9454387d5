"""Reading `config.toml`, and finding the folders that hmz uses."""

import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Self

import platformdirs
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from hmz.config._budgets import read_budget, read_seconds
from hmz.flows import Budget, InputError
from hmz.plugins import Folders, WorktreeSettings, suggest

DEFAULT_BUDGET = Budget(cost=10, output_tokens=2_000_000)

_Seconds = Annotated[float, BeforeValidator(read_seconds)]
_Rate = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_TOML_HINTS = {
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


class Settings(_Table):
    """The contents of the user's `config.toml`. The manual's reference describes each key."""

    agent: str | None = None
    budget: dict[str, Any] = {}
    worktree: WorktreeSettings = WorktreeSettings()
    silence: Annotated[_Seconds, Field(gt=0)] = 30 * 60
    retry_waits: tuple[_Seconds, ...] = (1, 3, 9, 27, 60)
    writable: tuple[Annotated[str, Field(pattern=r"^(/|~/)")], ...] = ()
    accounts: dict[str, dict[str, str]] = Field(default={}, repr=False)
    fallbacks: dict[str, tuple[str, ...]] = {}
    prices: dict[str, Price] = {}
    plugins: dict[str, dict[str, Any]] = {}

    @property
    def default_budget(self) -> Budget:
        """The budget of a run that is given none."""
        return read_budget(self.budget, default=DEFAULT_BUDGET)

    @classmethod
    def defaults(cls) -> Self:
        """Return the settings of a user who has no `config.toml`."""
        return cls()


def decode_saved(data: bytes) -> str:
    """Decode text as editors save it: UTF-8 with or without a BOM, or UTF-16 with one."""
    return data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")


def read_settings(file: Path) -> Settings:
    """Read a settings file. An `InputError` names the key, but not its value: it may be secret."""
    try:
        text = decode_saved(file.read_bytes())
        settings = Settings.model_validate(tomllib.loads(text))
        _ = settings.default_budget
    except FileNotFoundError:
        return Settings.defaults()
    except ValidationError as error:
        detail = error.errors()[0]
        *table, key = map(str, detail["loc"])
        problem = _TOML_HINTS.get(detail["type"]) or detail["msg"].removeprefix("Value error, ")
        if detail["type"] == "extra_forbidden":
            problem = f"not a setting: {suggest(key, (Price if table else Settings).model_fields)}"
        raise InputError(f"{file}: {'.'.join([*table, key])}: {problem}") from None
    except UnicodeDecodeError:
        raise InputError(f"{file}: this is not UTF-8 text: save it as that") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{file}: {getattr(error, 'strerror', None) or error}") from None
    return settings
