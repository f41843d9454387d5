"""`FakeEnvDriver`: an in-memory environment whose commands have scripted results."""

import asyncio
import copy
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias

from anyio.abc import ByteStream

from hmz.flows import (
    BashEnvMixin,
    EnvCommandTimeout,
    EnvUnavailable,
    GitEnvMixin,
    GitRepoEnvMixin,
    RewindableEnvMixin,
    ShellEnvMixin,
)
from hmz.plugins import (
    MACHINE_MIXINS,
    Completed,
    Fence,
    Forward,
    ForwardedPort,
    Machine,
    Process,
    Resources,
    Workspace,
)
from hmz_driver_fake._commands import Command, CommandResult, as_argv, run_builtin
from hmz_driver_fake._disk import Disk, resolve
from hmz_driver_fake._folders import FOLDER_MIXINS, MemoryFolders
from hmz_driver_fake._replies import await_result

ENV_MIXINS = MACHINE_MIXINS | FOLDER_MIXINS
RESOURCES = Resources(cpu_count=8, memory=64 * 1024**3)

_Path: TypeAlias = str | os.PathLike[str]
_CommandScript: TypeAlias = (
    Mapping[Any, CommandResult | BaseException] | Callable[[Command, "FakeEnvDriver"], Any]
)


class FakeEnvDriver:
    """Stands in for an environment in `run_fake`. Its files are in memory, and nothing is run.

    Args:
        files: The workdir's initial files, by relative path.
        workdir: The workdir's absolute path.
        backend: The value of `env.backend`. Only "local" can fill a `LocalEnv` role.
        provider: The value of `env.provider`.
        capabilities: The mixins to support. The default is all the built-in ones.
        cpu_count: The number of CPUs to report.
        memory: The memory to report, in bytes.
        gpu_count: The number of GPUs to report.
        gpu_memory: The GPU memory to report, in bytes.
        run: The `(status, stdout, stderr)` of commands. Either a mapping by argv tuple or script,
            or a sync or async function `(command, env)` that returns None for a command it does
            not know. `env` is this fake, with the command's folder as its workdir. An unknown
            command exits 127, except for a few built-in ones such as `echo` and `cat`.
        refs: The branches and tags that exist besides `main` and `master`.
    """

    def __init__(
        self,
        files: Mapping[str, str | bytes] | None = None,
        *,
        workdir: _Path = "/workspace",
        backend: str = "local",
        provider: str = "",
        capabilities: Collection[type] | None = None,
        cpu_count: int = RESOURCES.cpu_count,
        memory: int = RESOURCES.memory,
        gpu_count: int = 0,
        gpu_memory: int = 0,
        run: _CommandScript | None = None,
        refs: Collection[str] = (),
    ) -> None:
        self.workdir = resolve("/", os.fspath(workdir))
        self.backend = backend
        self.provider = provider
        self.capabilities = ENV_MIXINS if capabilities is None else frozenset(capabilities)
        if BashEnvMixin in self.capabilities:
            self.capabilities |= {ShellEnvMixin}
        if RewindableEnvMixin in self.capabilities:
            self.capabilities |= {GitEnvMixin}
        if {ShellEnvMixin, GitEnvMixin} <= self.capabilities:
            self.capabilities |= {GitRepoEnvMixin}
        self.commands: list[Command] = []
        """Every argv and script that was run, here or in a folder derived from here."""
        self._run = run or {}
        self._disk = Disk({self._path(path): _bytes(data) for path, data in (files or {}).items()})
        self._folders = MemoryFolders(self._disk, self.workdir, refs)
        resources = Resources(
            cpu_count=cpu_count, memory=memory, gpu_count=gpu_count, gpu_memory=gpu_memory
        )
        self._workspace = Workspace(
            machine=_MemoryMachine(self, resources),
            workdir=self.workdir,
            backend=backend,
            provider=provider,
            is_local=backend == "local",
            mixins=self.capabilities,
            extensions=dict.fromkeys(FOLDER_MIXINS & self.capabilities, self._folders),
        )

    @property
    def files(self) -> dict[str, bytes]:
        """A copy of what the workdir holds now, by relative path."""
        return self._disk.under(self.workdir)

    @property
    def branches(self) -> dict[str, dict[str, bytes]]:
        """The files of each branch that a flow has made, by relative path."""
        history = self._folders.history
        return {name: dict(history.files(tip)) for name, tip in history.branches.items()}

    @property
    def clones(self) -> list[str]:
        """The ids of the temporary clones that exist now, oldest first."""
        return self._folders.temporary_ids("copies")

    @property
    def scratches(self) -> list[str]:
        """The ids of the scratch folders that exist now, oldest first."""
        return self._folders.temporary_ids("scratch")

    def text(self, path: _Path) -> str:
        """Return a file's text. Raises `EnvFileNotFound` if there is no such file."""
        return self._disk.read(self._path(path)).decode()

    async def read(self, path: _Path) -> bytes:
        """Return a file's bytes. Raises `EnvFileNotFound` if there is no such file."""
        return self._disk.read(self._path(path))

    async def write(self, path: _Path, data: bytes | str) -> None:
        """Create or replace a file. Raises `EnvError` if the path is a folder."""
        self._disk.write(self._path(path), _bytes(data))

    def _path(self, path: _Path) -> str:
        return resolve(self.workdir, os.fspath(path))

    async def _run_command(self, command: Command, cwd: str) -> Completed:
        self.commands.append(command)
        if callable(self._run):
            here = self if cwd == self.workdir else copy.copy(self)
            here.workdir = cwd
            scripted = self._run(command, here)
        else:
            scripted = self._run.get(command) or self._run.get(as_argv(command))
        result = await await_result(scripted)
        match await run_builtin(command, self._disk, cwd) if result is None else result:
            case (int(status), str() | bytes() as stdout, str() | bytes() as stderr):
                return Completed(status, _bytes(stdout), _bytes(stderr))
        raise TypeError(
            f"run= must return (status, stdout, stderr) for {command!r}, not {result!r}"
        )


class _UnusedForward(Forward, ForwardedPort):
    """No process runs in memory, so nothing connects. A fake agent calls its listener instead."""

    path = "/tmp/run/socket"
    python = "python3"
    port = 1

    async def aclose(self) -> None:
        self.is_open = False


class _MemoryMachine(Machine):
    home = "/home/fake"
    run_folder = "/tmp/run"
    can_fence = can_forward = can_forward_port = True

    def __init__(self, env: FakeEnvDriver, resources: Resources) -> None:
        self.variables = {"HOME": self.home}
        self._env = env
        self._resources = resources

    async def start(
        self,
        argv: Sequence[str],
        *,
        cwd: str,
        variables: Mapping[str, str | None] | None = None,
        fence: Fence | None = None,
    ) -> Process:
        raise EnvUnavailable(f"a fake environment is in memory, and cannot start {argv[0]}")

    async def forward(self, on_connection: Callable[[ByteStream], object]) -> Forward:
        return _UnusedForward()

    async def forward_port(
        self, on_connection: Callable[[ByteStream], object], *, fenced_only: bool = False
    ) -> ForwardedPort:
        return _UnusedForward()

    async def check_network_fence(self) -> None:
        """Pass, since no process runs in memory."""

    async def which(self, program: str) -> str | None:
        return None

    async def read(self, path: str) -> bytes:
        return await self._env.read(path)

    async def write(self, path: str, data: bytes, *, executable: bool = False) -> None:
        await self._env.write(path, data)

    async def make_folder(self, path: str) -> None:
        self._env._disk.make_folder(self._env._path(path))

    async def resources(self) -> Resources:
        return self._resources

    async def run(
        self,
        command: Sequence[str] | str,
        *,
        cwd: str,
        variables: Mapping[str, str | None] | None = None,
        input: bytes = b"",
        timeout: float = 0,
    ) -> Completed:
        command = command if isinstance(command, str) else tuple(command)
        try:
            async with asyncio.timeout(timeout or None) as limit:
                return await self._env._run_command(command, cwd)
        except TimeoutError:
            if not limit.expired():
                raise
            raise EnvCommandTimeout(f"{command!r} timed out after {timeout:g}s") from None


def _bytes(data: str | bytes) -> bytes:
    return data.encode() if isinstance(data, str) else bytes(data)
