"""Runs a project's commands, and the modules in `_on_machine`, under the default fence.

Both need the fence: a project may be a stranger's, and these start the project's own Python.
"""

import asyncio
import json
import sys
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any, NamedTuple

from hmz.flows import WorktreeError
from hmz.plugins import Completed, Services, Workspace, communicate

_FIND_PYTHON = """
for name in python3 python $(printf "python3.%s " 14 13 12 11 10 9 8)
do "$name" -ISc 'import sys; assert sys.version_info >= (3, 8); print(sys.executable)' && exit
done
"""


class Activation(NamedTuple):
    variables: dict[str, str]
    problems: list[str]
    """The ways in which another checkout's code would still run."""
    missing: list[str]
    """Folders that Python imports from, and that the worktree lacks."""


class Helper:
    """The helper on one machine. It is sent there on first use."""

    def __init__(self, services: Services, workspace: Workspace) -> None:
        self._settings = services.settings
        self._machine = workspace.machine
        self._folder = f"{self._machine.run_folder}/hmz_worktree_helper"
        self._python = sys.executable if workspace.is_local and not workspace.is_isolated else ""
        self._is_sent = False
        self._lock = asyncio.Lock()

    async def is_available(self) -> bool:
        """Return True if the machine has a Python to run the helper with."""
        async with self._lock:
            if not self._is_sent:
                await self._send()
                self._is_sent = True
        return bool(self._python)

    async def activate(
        self,
        source: Workspace,
        workdir: str,
        *,
        worktree: str,
        others: list[str],
        folder: str,
        venvs: list[str],
    ) -> Activation:
        """Return the variables for `workdir`, which stands for `source`. See `activate.main`."""
        if not await self.is_available():
            return Activation(dict(source.variables), [], [])
        request = {
            "worktree": worktree,
            "others": others,
            "folder": folder,
            "source": source.workdir,
            "workdir": workdir,
            "venvs": venvs,
        }
        answer = await self.call("activate", request, worktree, source.variables, [folder])
        variables = {**source.variables, **answer["variables"]}
        return Activation(variables, answer["problems"], answer["missing"])

    async def call(
        self,
        module: str,
        request: Mapping[str, Any],
        worktree: str,
        variables: Mapping[str, str] | None = None,
        writable: Sequence[str] = (),
    ) -> Any:
        """Return the result of `main(**request)` in one of the helper's modules."""
        if not await self.is_available():
            raise WorktreeError(f"put Python 3.8 or later on the PATH of the machine of {worktree}")
        argv = [self._python, "-ISB", f"{self._folder}/run.py", module]
        done = await self.run(
            argv, worktree, variables, cwd="/", input=json.dumps(request), writable=writable
        )
        stderr = done.stderr.decode(errors="replace").strip()
        answer = {"error": stderr} if done.status else json.loads(done.stdout)
        if "error" in answer:
            raise WorktreeError(f"cannot prepare {worktree}: {answer['error']}")
        return answer

    async def run(
        self,
        argv: Sequence[str],
        worktree: str,
        variables: Mapping[str, str] | None = None,
        *,
        cwd: str,
        input: str = "",
        writable: Sequence[str] = (),
    ) -> Completed:
        """Run a program that may write only what an agent in `worktree` may."""
        fence = self._settings.default_fence(worktree).opening(writable=writable)
        process = await self._machine.start(argv, cwd=cwd, variables=variables, fence=fence)
        return await communicate(process, input.encode(), 0, f"the set-up of {worktree}")

    async def _send(self) -> None:
        if not self._python:
            found = await self._machine.run(["sh", "-c", _FIND_PYTHON], cwd="/")
            self._python = found.stdout.decode(errors="replace").strip()
        for module in files("hmz_env_worktree._on_machine").iterdir():
            if module.name.endswith(".py"):
                await self._machine.write(f"{self._folder}/{module.name}", module.read_bytes())
