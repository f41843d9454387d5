"""Code shared by the ssh and slurm kinds: settings, finding Python, and checking a workdir."""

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
SingleLine = Annotated[str, Field(pattern=r"^[^\x00\n]+$")]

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


class ConnectionSettings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    python: SingleLine = "python3"
    connect_timeout: Seconds
    patience: Seconds = 60


class RemoteMachine(SupervisedMachine):
    """A machine that a client program reaches over the network."""

    def __init__(
        self, name: str, kind: str, settings: ConnectionSettings, variables: dict[str, str]
    ) -> None:
        super().__init__(
            name,
            launch_variables=variables,
            patience=settings.patience,
            launch_patience=settings.connect_timeout,
        )
        self.name = name
        self._kind = kind
        self._python = settings.python

    def python_command(self, python_arguments: Sequence[str]) -> list[str]:
        """Return the remote command that runs Python, found on PATH or a login shell's PATH."""
        return ["/bin/sh", "-c", _RUN_PYTHON, self._python, *python_arguments]

    def explain_loss(self, complaint: str) -> EnvError:
        if _NO_PYTHON in complaint:
            return EnvUnavailable(
                f"{self.name} has no {shlex.quote(self._python)} that is Python 3.8 or later: "
                f"install one there, or set its path as `python` under [plugins.{self._kind}]"
            )
        if hasattr(self, "home"):
            return super().explain_loss(stderr_tail(complaint))
        reason = stderr_tail(complaint) or "the connection closed before Python had started"
        if "has not answered" in reason:
            reason += f". If it is only slow, raise `connect_timeout` under [plugins.{self._kind}]"
        return EnvConnectionError(f"cannot reach {self.name}: {reason}")


def stderr_tail(stderr: str) -> str:
    """Return the last three non-blank lines of a client's stderr, joined into one."""
    return "; ".join(re.findall(r"\S(?:.*\S)?", stderr)[-3:])


async def checked_workdir(machine: RemoteMachine, request: EnvRequest, base: str) -> str:
    """Return the absolute workdir, after checking that a process can start in it."""
    path = request.workdir
    if path.partition("/")[0] == "~":
        path = machine.home + path[1:]
    workdir = posixpath.normpath(posixpath.join(base, path))
    try:
        await machine.run(["/bin/sh", "-c", ":"], cwd=workdir)
    except (EnvUnavailable, EnvPermissionDenied) as error:
        raise type(error)(f"{request.role}: on {machine.name}, {error}") from None
    return workdir


async def require_client(request: EnvRequest, program: str, hint: str) -> Machine:
    """Return the local machine. Raise `EnvUnavailable` with `hint` if it lacks `program`."""
    assert request.local is not None
    if await request.local.machine.which(program) is None:
        raise EnvUnavailable(f"{request.role}: {program} is not on this machine's PATH: {hint}")
    return request.local.machine
