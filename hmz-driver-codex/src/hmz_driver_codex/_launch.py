"""Starting Codex: its command line and the folders that it needs."""

import hashlib
import posixpath
from dataclasses import dataclass, field

from hmz.plugins import Fence, Machine, Process, SessionSetup, Skill, keychain_folders

_COMMAND = (
    "codex",
    "app-server",
    # No other process can resume a thread until this one has unloaded it.
    "--config=thread_unload_delay_secs=0",
    "--disable=unbounded_connection_retries",
)


@dataclass(frozen=True)
class Launcher:
    """Everything that is fixed when a server starts. It is also the server's key in the pool."""

    machine: Machine
    fence: Fence
    skills: tuple[Skill, ...]
    """Set for the whole process, because a thread's own skills can never be changed or moved."""
    added_variables: frozenset[tuple[str, str]] = field(repr=False)
    unset_variables: frozenset[str]
    setup: SessionSetup = field(compare=False)

    @classmethod
    def of(cls, setup: SessionSetup, machine: Machine) -> "Launcher":
        added = frozenset(setup.variables.items())
        return cls(machine, setup.fence, setup.skills, added, setup.unset_variables, setup)

    @property
    def variables(self) -> dict[str, str]:
        return {**self.machine.variables, **self.setup.variables}

    @property
    def home(self) -> str:
        """The folder where Codex keeps this account's settings, login and threads."""
        variables = self.variables
        home = variables.get("CODEX_HOME") or f"{variables.get('HOME') or self.machine.home}/.codex"
        return posixpath.join(self.fence.workdir, home)

    @property
    def hook_folder(self) -> str:
        """The hook relay's folder. It depends on the fence, so no other fence can write to it."""
        digest = hashlib.sha256(repr(self.fence).encode()).hexdigest()[:12]
        return f"{self.machine.run_folder}/codex-{digest}"

    async def start_server(self) -> Process:
        folders = filter(None, (self.home, self.variables.get("CODEX_SQLITE_HOME")))
        state = [posixpath.join(self.fence.workdir, folder) for folder in folders]
        state += await keychain_folders(self.machine)
        return await self.setup.launch(self.machine, _COMMAND, writable=[*state, self.hook_folder])

    async def start_helper(self, script: str, *arguments: str) -> Process:
        """Start a shell script inside the fence, since the agent can replace the files it uses."""
        argv = ["/bin/sh", "-c", script, "hmz", *arguments]
        return await self.setup.launch(self.machine, argv, writable=[self.hook_folder])
