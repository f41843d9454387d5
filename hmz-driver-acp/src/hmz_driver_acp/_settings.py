"""An ACP CLI defined in the user's settings."""

import re
import shlex
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, RootModel

from hmz.plugins import DriverSpec
from hmz_driver_acp._profile import Profile


def _split_command(command: object) -> object:
    return shlex.split(command) if isinstance(command, str) else command


def _check_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


_Path = Annotated[str, Field(pattern=r"^(/|~/)")]
_Name = Annotated[str, Field(pattern=r"^[A-Za-z][\w.-]*$")]


class CliSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    command: Annotated[tuple[str, ...], BeforeValidator(_split_command), Field(min_length=1)]
    variables: dict[str, str] = Field(default={}, repr=False)
    state: tuple[_Path, ...] = ()
    readable: tuple[_Path, ...] = ()
    offline_arguments: tuple[str, ...] = ()
    options: dict[str, str] = {}
    auth_method: str | None = None
    reports: Literal["cost", "tokens", "nothing"] = "nothing"
    usage_scope: Literal["turn", "process"] = "turn"
    failure_pattern: Annotated[str, AfterValidator(_check_pattern)] = ""
    efforts: tuple[str, ...] = ()
    resumes: bool = False
    forks: bool = False
    sign_in: str = ""

    def spec(self, name: str) -> DriverSpec:
        declared = {"efforts", "resumes", "forks", "sign_in"}
        profile = Profile(name=name, **self.model_dump(exclude=declared))
        return profile.spec(**self.model_dump(include=declared))


AllCliSettings = RootModel[dict[_Name, CliSettings]]
