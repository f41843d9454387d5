"""How Codex is started: its command line and the folders it needs."""

import hashlib
import posixpath
from dataclasses import dataclass, field

from hmz.plugins import Fence, Machine, Process, SessionSetup, Skill

_COMMAND = (
    "codex",
    "app-server",
    # Until a thread is unloaded, no other process can take it up.
    "--config=thread_unload_delay_secs=0",
    "--disable=unbounded_connection_retries",
)


@dataclass(frozen=True)
class Launcher:
    """All that is fixed when a server starts. Sessions share one only if this is equal."""

    machine: Machine
    fence: Fence
    skills: tuple[Skill, ...]
    """A thread's own skills can never be changed or moved, so they belong to the process."""
    setup: SessionSetup = field(compare=False)

    @classmethod
    def of(cls, setup: SessionSetup, machine: Machine) -> "Launcher":
        return cls(machine, setup.fence, setup.skills, setup)

    @property
    def variables(self) -> dict[str, str]:
        return {**self.machine.variables, **self.setup.variables}

    @property
    def spool(self) -> str:
        """Where tool calls wait for their verdict. No process under another fence may write it."""
        digest = hashlib.sha256(repr(self.fence).encode()).hexdigest()[:12]
        return f"{self.machine.run_folder}/codex-{digest}"

    async def start_server(self) -> Process:
        variables = self.variables
        home = variables.get("CODEX_HOME") or f"{variables.get('HOME') or self.machine.home}/.codex"
        folders = filter(None, (home, variables.get("CODEX_SQLITE_HOME")))
        state = [posixpath.join(self.fence.workdir, folder) for folder in folders]
        return await self.setup.launch(self.machine, _COMMAND, writable=[*state, self.spool])

    async def start_helper(self, script: str, *arguments: str) -> Process:
        """Fenced too, since it handles files that the agent can replace."""
        argv = ["/bin/sh", "-c", script, "hmz", *arguments]
        return await self.setup.launch(self.machine, argv, writable=[self.spool])
