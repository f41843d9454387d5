"""The `docker` and `podman` kinds: a folder of this machine, with a container for each role."""

import asyncio
import os
from collections.abc import Iterable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import ClassVar
from urllib.parse import quote

import anyio.to_thread

from hmz.flows import EnvCommandTimeout, EnvFileNotFound, EnvPermissionDenied, EnvUnavailable
from hmz.plugins import EnvKind, EnvRequest, Services, Workspace, one_line, run_shielded
from hmz_env_container._engine import Engine
from hmz_env_container._home import Home, containers_folder
from hmz_env_container._limits import ignored_limits, limit_options, read_limits
from hmz_env_container._machine import Container, ContainerMachine
from hmz_env_container._mounts import Mount, is_mounted
from hmz_env_container._programs import LINKS, link_programs
from hmz_env_container._project import Project
from hmz_env_container._settings import ContainerSettings, settings_for
from hmz_env_container._shared_folder import remove_tree

_VERSION_SECONDS = 60
_CANNOT_EXECUTE = (126, 127)


class ContainerKind(EnvKind):
    name: ClassVar[str]

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._homes: dict[str, tuple[Home, list[Mount]]] = {}
        self._cleanup = AsyncExitStack()
        self._lock = asyncio.Lock()

    async def open(self, request: EnvRequest) -> Workspace:
        role = request.role
        settings = settings_for(self.name, request, self.services.settings)
        project = Project(role, request.workdir, self.services)
        extra_mounts = settings.extra_mounts(role)
        engine = await Engine.find(self.name, role)
        limits = limit_options(engine, request.needs, role)
        image_id = await engine.image_id(settings.image, role, self.services.notify)
        home, programs = await self._home_for(request, str(project.workdir))

        def mounts() -> list[Mount]:
            own = project.mounts()
            # A CLI that is installed in the project stays as writable as the project.
            needed = [one for one in programs if not is_mounted(Path(one.source), own)]
            return [*own, *needed, *home.mounts, *extra_mounts]

        network = [f"--network={settings.network}"] if settings.network else []
        container = Container(
            role=role,
            name=f"hmz-{self.services.run}-{os.urandom(3).hex()}",
            image=settings.image,
            image_id=image_id,
            options=[*limits, *settings.options, *network],
            mounts=mounts,
            cli_variables={cli.name: _variables(cli.login.variables) for cli in request.clis},
            is_offline=settings.is_offline,
        )
        machine = ContainerMachine(engine, container)
        project.undo_redirection()  # An earlier run may have been killed.
        self._cleanup.callback(project.undo_redirection)
        self._cleanup.push_async_callback(machine.aclose)
        await machine.connect()
        _add_variables(machine, settings)
        machine.protect(str(project.workdir))
        await self._warn_of_ignored_limits(machine, request)
        await self._unlink_broken_programs(machine, request, home)
        self.services.notify(f"{role} is a {self.name} container of {settings.image}")
        return Workspace(
            machine=machine,
            workdir=str(project.workdir),
            backend=self.name,
            provider=request.where,
            is_local=True,
            is_isolated=True,
        )

    async def aclose(self, *, finished: bool) -> None:
        try:
            await run_shielded(self._cleanup.aclose())
        finally:
            for home, _ in self._homes.values() if finished else ():
                await run_shielded(anyio.to_thread.run_sync(remove_tree, home.folder))
            for folder in (
                containers_folder(self.services),
                self.services.folders.work(self.services.run),
            ):
                with suppress(OSError):
                    folder.rmdir()

    async def _home_for(self, request: EnvRequest, workdir: str) -> tuple[Home, list[Mount]]:
        """Return the home for this `@NAME`, and the mounts of this machine's CLIs."""
        assert request.local is not None
        name = f"{self.name}-{quote(request.where, safe='')}".removesuffix("-")
        async with self._lock:
            try:
                if name not in self._homes:
                    home = Home(containers_folder(self.services) / name, self.services)
                    self._cleanup.callback(home.close)
                    programs = [program for cli in request.clis for program in cli.programs]
                    self._homes[name] = home, link_programs(programs, home.folder / "bin")
                    home.add_logins(request.clis)
                    await home.add_git_settings(request.local, workdir)
            except OSError as error:
                raise EnvUnavailable(
                    f"{request.role}: cannot prepare the container's home folder: {error}"
                ) from None
            return self._homes[name]

    async def _warn_of_ignored_limits(self, machine: ContainerMachine, request: EnvRequest) -> None:
        if not any(vars(request.needs).values()):
            return
        held = replace(await read_limits(machine), gpu_count=(await machine.resources()).gpu_count)
        if ignored := " and ".join(ignored_limits(request.needs, held)):
            self.services.notify(
                f"{self.name} ignored the limit of {ignored} on {request.role}. "
                "Without root, limits need cgroups v2 with those controllers delegated to you",
                "warning",
            )

    async def _unlink_broken_programs(
        self, machine: ContainerMachine, request: EnvRequest, home: Home
    ) -> None:
        """Hide a mounted CLI that the image cannot run. An agent that needs it is then refused."""
        for program in dict.fromkeys(cli.programs[0] for cli in request.clis):
            if await machine.which(program) == f"{LINKS}/{program}" and (
                problem := await _failure_to_run(machine, program)
            ):
                (home.folder / "bin" / program).unlink(missing_ok=True)
                self.services.notify(
                    f"this machine's {program} does not run in {machine.container.image} "
                    f"({problem}): install it in the image",
                    "warning",
                )


class DockerKind(ContainerKind):
    name = "docker"


class PodmanKind(ContainerKind):
    name = "podman"


def _variables(patterns: Iterable[str]) -> dict[str, str]:
    """Return those of hmz's own variables whose names match one of `patterns`."""
    return {
        name: os.environ[name] for one in patterns for name in os.environ if fnmatchcase(name, one)
    }


def _add_variables(machine: ContainerMachine, settings: ContainerSettings) -> None:
    """Add the user's variables here, where the engine neither shows nor stores them."""
    variables = {"LANG": "C.UTF-8", **machine.variables, **_variables(settings.variables)}
    machine.variables = variables | {"PATH": f"{variables.get('PATH', os.defpath)}:{LINKS}"}


async def _failure_to_run(machine: ContainerMachine, program: str) -> str:
    try:
        done = await machine.run([program, "--version"], cwd="/", timeout=_VERSION_SECONDS)
    except (EnvFileNotFound, EnvPermissionDenied, EnvCommandTimeout) as error:
        return str(error)
    stderr = one_line(done.stderr.decode(errors="replace"))
    # Other failures may be the CLI's own, as when it has no --version.
    is_unloadable = done.status in _CANNOT_EXECUTE or (done.status and "GLIBC" in stderr)
    return (stderr or f"status {done.status}") if is_unloadable else ""
