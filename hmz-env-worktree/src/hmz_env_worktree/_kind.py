"""The `worktree` kind: runs a flow in a new worktree instead of the user's checkout."""

from dataclasses import replace

from hmz.flows import EnvUnavailable, WorktreeError
from hmz.plugins import EnvKind, EnvRequest, Services, Workspace
from hmz_env_worktree._git import Git
from hmz_env_worktree._paths import absolute, safe_name
from hmz_env_worktree._registry import WorktreeRegistry, place_of
from hmz_env_worktree._worktrees import Worktrees


class WorktreeKind(EnvKind):
    """Opens a separate worktree for each role, on the same machine as the run's folder."""

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._worktrees: Worktrees | None = None

    async def open(self, request: EnvRequest) -> Workspace:
        local, start, workdir = request.local, request.where, request.workdir
        if local is None:
            raise EnvUnavailable("a worktree needs the run's local folder, and this run has none")
        # `worktree@fix/login` arrives as the ref `fix` and the workdir `/login`.
        git = Git(local.machine, local.workdir, WorktreeError)
        if start and workdir.startswith("/") and await git.commit_of(start + workdir):
            start, workdir = start + workdir, ""
        source = absolute(local, workdir)
        if (await local.machine.run(["test", "-d", source], cwd="/")).status:
            branch = f", and {start + workdir!r} is not a branch" if start else ""
            raise EnvUnavailable(f"{request.role}: the workdir {source} is not a folder{branch}")
        if self._worktrees is None:
            registry = WorktreeRegistry(self.services, "role", place_of(local))
            self._worktrees = Worktrees(self.services, local, registry)
        name = safe_name(request.role)
        workspace = await self._worktrees.open(
            replace(local, workdir=source),
            start,
            f"{self._worktrees.store}/role-{name}",
            f"refs/heads/hmz/{self.services.run}/{name}",
        )
        self.services.notify(f"{request.role} is a worktree, at {workspace.workdir}")
        return replace(workspace, backend="worktree", provider=start)

    async def aclose(self, *, finished: bool) -> None:
        if self._worktrees is not None:
            await self._worktrees.aclose()
