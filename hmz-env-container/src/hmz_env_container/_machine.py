"""`ContainerMachine`: a container whose first process is hmz's supervisor.

The supervisor exits when its stdin closes or hmz falls silent, which ends the container. If hmz
dies, a guard process also removes the container by name.
"""

import asyncio
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from subprocess import DEVNULL, PIPE

from hmz.flows import EnvConnectionError, EnvError, EnvUnavailable
from hmz.plugins import RUN_MARK, Resources, run_shielded
from hmz_env_container import _guard
from hmz_env_container._engine import Engine, last_line
from hmz_env_container._home import HOME
from hmz_env_container._limits import read_limits
from hmz_env_container._mounts import Mount
from hmz_env_local import SupervisedMachine

_SILENCE_SECONDS = 30
_START_SECONDS = 180
_OPTIONS = (
    *("--rm", "--interactive", "--pull=never", "--stop-timeout=5"),
    # The engine would store the supervisor's output, secrets included.
    "--log-driver=none",
    *("--cap-drop=ALL", "--security-opt=no-new-privileges"),
    # Under SELinux the mounts would be unreadable, unless the user's files were relabelled.
    "--security-opt=label=disable",
    *(f"--env=HOME={HOME}", "--workdir=/", "--entrypoint=/bin/sh"),
)
# The container's root needs these to give a role a network of its own.
_NAMESPACE_CAPABILITIES = ("--cap-add=SETUID", "--cap-add=SETGID", "--cap-add=SETFCAP")
_NO_PYTHON = "hmz-found-no-python"
# Podman can lose the stderr of a container that exits with its input unread.
_RUN_PYTHON = f"""
for python in python3 python; do
    "$python" -ISc 'import sys; sys.exit(sys.version_info < (3, 8))' </dev/null 2>/dev/null &&
        exec "$python" "$@"
done
echo {_NO_PYTHON} >&2
read -r bootstrap
"""


@dataclass(frozen=True, kw_only=True)
class Container:
    """What to run."""

    role: str
    name: str
    image: str
    image_id: str
    options: Sequence[str]
    mounts: Callable[[], Sequence[Mount]]
    """Called for each start. Of two mounts at one path, the later is used."""
    cli_variables: Mapping[str, Mapping[str, str]]
    is_offline: bool


class ContainerMachine(SupervisedMachine):
    """If its container is lost, the next use starts another, which keeps only the mounts."""

    def __init__(self, engine: Engine, container: Container) -> None:
        super().__init__(
            f"the container of {container.role}",
            patience=_SILENCE_SECONDS,
            launch_patience=_START_SECONDS,
        )
        self.container = container
        self.is_offline = container.is_offline
        self._engine = engine
        self._guard: asyncio.subprocess.Process | None = None

    async def launch_command(self, python_arguments: Sequence[str]) -> Sequence[str]:
        engine, container = self._engine, self.container
        if self._guard is None:
            await run_shielded(self._start_guard())
        else:
            await engine.remove(container.name)
        mounts = {mount.target: mount.option for mount in container.mounts()}
        # A rootless engine's root is the user, so either way the user owns what is written.
        user = "0:0" if engine.is_rootless else f"{os.getuid()}:{os.getgid()}"
        return [
            *(engine.program, "run", f"--name={container.name}", f"--user={user}", *_OPTIONS),
            # Podman would pass on this machine's proxy variables, which can hold a password.
            *(["--http-proxy=false"] if engine.is_podman else []),
            *(_NAMESPACE_CAPABILITIES if engine.is_rootless else ()),
            *(*mounts.values(), *container.options, container.image_id),
            *("-c", _RUN_PYTHON, "sh", *python_arguments),
        ]

    def explain_loss(self, complaint: str) -> EnvError:
        role, image, reason = self.container.role, self.container.image, last_line(complaint)
        if _NO_PYTHON in complaint:
            return EnvUnavailable(
                f"{role}: the image {image} has no python3 that is Python 3.8 or later: "
                "add one to it, or choose another image"
            )
        if hasattr(self, "home"):
            reason = reason or "it was stopped, or ran out of memory"
            return EnvConnectionError(f"the container of {role} has ended: {reason}")
        return EnvUnavailable(
            f"{role}: {self._engine.name} cannot start {image}: {reason or 'it exited at once'}"
        )

    def cli_variables(self, cli: str) -> Mapping[str, str]:
        return self.container.cli_variables.get(cli, {})

    async def resources(self) -> Resources:
        """Return what the container may use, which is less than it sees if it has limits."""
        seen, limit = await super().resources(), await read_limits(self)
        cpu_count = min(seen.cpu_count, limit.cpu_count or seen.cpu_count)
        return replace(seen, cpu_count=cpu_count)

    async def aclose(self) -> None:
        """Remove the container. Raise `EnvError` if the engine will not."""
        try:
            await super().aclose()
        finally:
            await run_shielded(self._remove())

    async def _start_guard(self) -> None:
        remove = self._engine.remove_command(self.container.name)
        self._guard = await asyncio.create_subprocess_exec(
            *(sys.executable, "-I", "-S", _guard.__file__, str(os.getpid()), *remove),
            stdin=PIPE,
            stdout=DEVNULL,
            stderr=DEVNULL,
            cwd="/",
            env={**os.environ, RUN_MARK: ""},
            start_new_session=True,
        )

    async def _remove(self) -> None:
        guard, self._guard = self._guard, None
        if guard is None:
            return
        problem = await self._engine.remove(self.container.name)
        with suppress(ProcessLookupError):
            await guard.communicate(b".")
        if problem:
            raise EnvError(f"the container {self.container.name} was not removed: {problem}")
