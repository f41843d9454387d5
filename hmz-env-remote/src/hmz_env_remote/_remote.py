"""What the two kinds share: the link's settings, finding Python, and checking a workdir."""

import posixpath
import re
import shlex
from collections.abc import Sequence
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from hmz.flows.errors import EnvConnectionError, EnvError, EnvPermissionDenied, EnvUnavailable
from hmz.plugins import EnvRequest, Machine
from hmz_env_local import SupervisedMachine

Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Word = Annotated[str, Field(pattern=r"^[^\x00\n]+$")]

_NO_PYTHON = "hmz-found-no-python"
# One line with no backslash, quote mark or `!`, so that any login shell passes it on unchanged.
_RUN_PYTHON = "; ".join(
    (
        'fits() { "$1" -I -S -c "import sys; sys.exit(sys.version_info < (3, 8))" </dev/null; }',
        'python=$0; fits "$python" 2>/dev/null || python=$("${SHELL:-sh}" -l -c '
        '"echo; command -v $0" </dev/null 2>/dev/null | grep "^/.*/${0##*/}$" | tail -n 1)',
        f'[ "$python" = "$0" ] || fits "$python" 2>/dev/null || {{ echo {_NO_PYTHON} >&2; exit; }}',
        'exec "$python" "$@"',
    )
)


class LinkSettings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    python: Word = "python3"
    connect_timeout: Seconds
    patience: Seconds = 60


class RemoteMachine(SupervisedMachine):
    """A machine that a client program reaches over the network."""

    def __init__(
        self, name: str, table: str, settings: LinkSettings, variables: dict[str, str]
    ) -> None:
        super().__init__(
            name,
            launch_variables=variables,
            patience=settings.patience,
            launch_patience=settings.connect_timeout,
        )
        self.name = name
        self._table = table
        self._python = settings.python

    def python_command(self, python_arguments: Sequence[str]) -> list[str]:
        """What to run there. It takes Python from PATH, or else from a login shell's."""
        return ["/bin/sh", "-c", _RUN_PYTHON, self._python, *python_arguments]

    def explain_loss(self, complaint: str) -> EnvError:
        if _NO_PYTHON in complaint:
            return EnvUnavailable(
                f"{self.name} has no {shlex.quote(self._python)} that is Python 3.8 or later: "
                f"install one there, or name it as `python` under [plugins.{self._table}]"
            )
        if hasattr(self, "home"):
            return super().explain_loss(last_words(complaint))
        reason = last_words(complaint) or "the connection closed before Python had started"
        if "has not answered" in reason:
            reason += f". If it is only slow, raise `connect_timeout` under [plugins.{self._table}]"
        return EnvConnectionError(f"cannot reach {self.name}: {reason}")


def last_words(complaint: str) -> str:
    """The end of a client's stderr, on one line."""
    return "; ".join(re.findall(r"\S(?:.*\S)?", complaint)[-3:])


async def checked_workdir(machine: RemoteMachine, request: EnvRequest, base: str) -> str:
    """The absolute workdir, once a process has been able to start in it."""
    path = request.workdir
    if path.partition("/")[0] == "~":
        path = machine.home + path[1:]
    workdir = posixpath.normpath(posixpath.join(base, path))
    try:
        await machine.run(["/bin/sh", "-c", ":"], cwd=workdir)
    except (EnvUnavailable, EnvPermissionDenied) as error:
        raise type(error)(f"{request.role}: on {machine.name}, {error}") from None
    return workdir


async def require_client(request: EnvRequest, program: str, mend: str) -> Machine:
    """The machine that hmz runs on, once it is known to have `program`."""
    assert request.local is not None
    if await request.local.machine.which(program) is None:
        raise EnvUnavailable(f"{request.role}: {program} is not on this machine's PATH: {mend}")
    return request.local.machine
