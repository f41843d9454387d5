"""An ACP CLI defined in the user's settings."""

import shlex
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, RootModel

from hmz.flows import PermissionKind
from hmz.plugins import Driver, Machine, Services, SessionSetup
from hmz_driver_acp._profile import Launch, Profile


def _split_command(command: object) -> object:
    return shlex.split(command) if isinstance(command, str) else command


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
    efforts: tuple[str, ...] = ()
    resumes: bool = False
    forks: bool = False
    sign_in: str = ""

    def driver(self, name: str, services: Services) -> Driver:
        from hmz_driver_acp._driver import AcpDriver

        profile = Profile(
            name=name,
            prepare=self._prepare,
            options=self.options,
            supports_offline=bool(self.offline_arguments),
        )
        return AcpDriver(services, profile)

    async def _prepare(self, setup: SessionSetup, machine: Machine) -> Launch:
        offline = setup.fence.permission.online is PermissionKind.NONE
        return Launch(
            argv=(*self.command, *(self.offline_arguments if offline else ())),
            variables={**self.variables, **setup.variables},
            readable=self.readable,
            writable=self.state,
        )


AllCliSettings = RootModel[dict[_Name, CliSettings]]
