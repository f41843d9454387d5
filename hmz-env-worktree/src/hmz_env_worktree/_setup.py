"""Makes a worktree ready to work in: `[worktree] copy` and `setup`, and the variables it needs."""

import logging
import posixpath
import re
from dataclasses import dataclass
from pathlib import PurePosixPath

from hmz.flows import WorktreeError
from hmz.plugins import Services, Workspace
from hmz_env_worktree._baseline import own_folder
from hmz_env_worktree._git import Checkout, Git
from hmz_env_worktree._helper import Activation, Helper
from hmz_env_worktree._paths import shorten

log = logging.getLogger("hmz.env.worktree")

# What a project needs in order to run, but keeps out of git. The files are made by its install.
_DEPENDENCY = re.compile(
    r"(.*/)?((node_modules|\.?venv|\.?env|vendor|deps|Pods|bower_components|__pypackages__)/"
    r"|_version\.py|[^/]+\.so)"
)
_OUTPUT_LINES = 40
# These tools would otherwise make an environment in a cache, where a check may not find it.
_INSTALL_IN_PROJECT = {"POETRY_VIRTUALENVS_IN_PROJECT": "true", "PIPENV_VENV_IN_PROJECT": "1"}
# Before Python 3.13, `venv` does not keep an environment out of git.
_IGNORE_VENV = "test -L .venv || { cd .venv && test ! -e .gitignore && echo '*' > .gitignore; }"


@dataclass(frozen=True)
class Target:
    """A worktree to set up, and the workspace that it was made from."""

    source: Workspace
    checkout: Checkout
    """Where `source` is in its repository."""
    folder: str

    @property
    def workdir(self) -> str:
        return posixpath.normpath(posixpath.join(self.folder, self.checkout.subfolder))


class SetUp:
    """Sets up the worktrees of one machine."""

    def __init__(self, services: Services, workspace: Workspace, helper: Helper) -> None:
        self._services = services
        self._settings = services.settings.worktree
        self._machine = workspace.machine
        self._git = Git(workspace.machine, "/", WorktreeError)
        self._helper = helper
        self._warned: set[str] = set()

    async def install(self, target: Target) -> None:
        """Copy the ignored files that the settings name, then run their command."""
        if self._settings.copy:
            await self._copy(target)
        if self._settings.setup:
            await self._run_command(target)

    async def variables(self, target: Target) -> dict[str, str]:
        """Return the variables that make programs run the worktree's code, or refuse it."""
        variables, problems, missing = await self._activate(target)
        if not await self._helper.is_available():
            self._warn(
                f"programs in a worktree of {target.checkout.top} may run that checkout's code: "
                "put Python 3.8 or later on its machine's PATH"
            )
        if self._settings.setup:
            variables |= _INSTALL_IN_PROJECT
        else:
            lacking = await self._lacking(target)
            ignored = [f"{target.checkout.top}/{path}" for path in lacking]
            problems += [
                f"Python imports from {path}, which git ignores"
                for path in missing
                if any(map(PurePosixPath(path).is_relative_to, ignored))
            ]
            if not problems:
                self._warn_of_dependencies(target, lacking)
        if problems:
            raise WorktreeError(
                f"a worktree of {target.checkout.top} would not run its own code: "
                f"{shorten(problems, '; ')}. Have `[worktree] setup` in .hmz/config.toml install "
                'the project there, as "uv sync" or "npm ci" does'
            )
        return variables

    async def _copy(self, target: Target) -> None:
        source = self._git.at(target.checkout.top)
        project = await self._project(target)
        paths: list[str] = []
        for pattern in self._settings.copy:
            glob = posixpath.normpath(posixpath.join(project, pattern))
            if glob.startswith(("/", "~/")) or glob.split("/")[0] == "..":
                raise WorktreeError(
                    f"[worktree] copy: {pattern!r} is outside {source.folder}: "
                    "name ignored files inside it, by a relative path"
                )
            globs = (f":(glob){glob}", f":(glob){glob}/**")
            found = await source.with_pathspec_magic().ignored("--", *globs)
            # git lists a nested repository, which may be a worktree, as a folder.
            files = [path for path in found if not path.endswith("/")]
            if not files:
                self._warn(f"[worktree] copy: {pattern!r} matches no ignored file")
            paths += files
        request = {"source": source.folder, "worktree": target.folder, "paths": paths}
        await self._helper.call("copy_files", request, target.folder)

    async def _run_command(self, target: Target) -> None:
        command = self._settings.setup
        folder = posixpath.normpath(posixpath.join(target.folder, await self._project(target)))
        variables = (await self._activate(target)).variables | _INSTALL_IN_PROJECT
        # So that in `python -m venv .venv && pip install -e .`, pip is the new environment's.
        path = variables.get("PATH") or self._machine.variables.get("PATH", "")
        variables["PATH"] = f"{folder}/.venv/bin:{path}"
        self._services.notify(f"setting up the worktree: {command}")
        argv = ["bash", "-c", f"exec 2>&1\n{command}"]
        done = await self._helper.run(argv, target.folder, variables, cwd=folder)
        output = (done.stdout + done.stderr).decode(errors="replace").rstrip()
        log.debug("the set-up of %s exited with %d:\n%s", folder, done.status, output)
        if done.status:
            failure = f"[worktree] setup failed with status {done.status}: {command}"
            raise WorktreeError("\n".join([failure, *output.splitlines()[-_OUTPUT_LINES:]]))
        await self._helper.run(["sh", "-c", _IGNORE_VENV], target.folder, cwd=folder)

    async def _activate(self, target: Target) -> Activation:
        git = self._git.at(target.folder)
        others = await git.worktrees()
        project = posixpath.join(target.folder, await self._project(target))
        return await self._helper.activate(
            target.source,
            target.workdir,
            worktree=target.folder,
            others=[target.checkout.top, *others],
            folder=await own_folder(git),
            venvs=[posixpath.join(one, ".venv") for one in (target.workdir, project)],
        )

    async def _project(self, target: Target) -> str:
        """Return the nearest folder with hmz's settings, relative to the top, or else the top."""
        subfolder = PurePosixPath(target.checkout.subfolder)
        for folder in (subfolder, *subfolder.parents)[:-1]:
            settings = f"{target.checkout.top}/{folder}/.hmz/config.toml"
            if not (await self._machine.run(["test", "-f", settings], cwd="/")).status:
                await self._machine.make_folder(f"{target.folder}/{folder}")
                return str(folder)
        return ""

    async def _lacking(self, target: Target) -> list[str]:
        """Return the ignored files and folders that the source has and the worktree does not."""
        theirs = await self._git.at(target.checkout.top).ignored("--directory")
        own = theirs and await self._git.at(target.folder).ignored("--directory")
        return sorted(set(theirs).difference(own))

    def _warn_of_dependencies(self, target: Target, lacking: list[str]) -> None:
        if names := [path.rstrip("/") for path in lacking if _DEPENDENCY.fullmatch(path)]:
            self._warn(
                f"the worktree lacks {shorten(names)}, which git ignores in "
                f"{target.checkout.top}: set `[worktree] setup` or `copy` in .hmz/config.toml"
            )

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._services.notify(text, "warning")
