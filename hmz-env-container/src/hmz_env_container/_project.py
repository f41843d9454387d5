"""Mounts a project, with the parts that git or hmz would later run on this machine read-only."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hmz.flows import EnvUnavailable
from hmz.plugins import Services
from hmz_env_container._mounts import Mount, is_mounted
from hmz_env_local import git_folders


class Project:
    """A workdir, and the checkout that it is in. Only the workdir and git's folder are writable.

    Raises:
        EnvUnavailable: The workdir is missing, or holds the user's home or hmz's own folders.
    """

    def __init__(self, role: str, path: str, services: Services) -> None:
        self._services = services
        self.workdir = Path(os.path.realpath(services.folder / os.path.expanduser(path)))
        if not self.workdir.is_dir():
            problem = "is not a folder" if self.workdir.exists() else "does not exist"
            raise EnvUnavailable(f"{role}: the workdir {self.workdir} {problem}")
        if private := self._private_folder_in(self.workdir):
            raise EnvUnavailable(
                f"{role}: a container must not see {private}, so it cannot work in "
                f"{self.workdir}: use a project's own folder"
            )
        self._top, self._git = self.workdir, None
        for git in git_folders(str(self.workdir)):
            folders = (self.workdir, *self.workdir.parents)
            top = next(folder for folder in folders if (folder / ".git").exists())
            # A home folder under version control is not part of the project.
            if not self._private_folder_in(top):
                self._top, self._git = top, Path(git)

    def mounts(self) -> list[Mount]:
        """Return the mounts as the project is now. A later one replaces one at the same path."""
        work = self._services.folders.work(self._services.run)
        work.mkdir(0o700, parents=True, exist_ok=True)
        # As a mount of its own, git's folder cannot be renamed and replaced.
        folders = filter(None, (self.workdir, self._git, work, work.resolve()))
        writable = [Mount.in_place(folder, is_writable=True) for folder in folders]
        # Resolve them: mounting a symlink would show whatever it points to.
        guarded = [Path(os.path.realpath(path)) for path in self._guarded(work.resolve())]
        return [
            Mount.in_place(self._top),
            *writable,
            *(Mount.in_place(one) for one in guarded if is_mounted(one, writable) and one.exists()),
        ]

    def undo_redirection(self) -> None:
        """Disable a `commondir` in git's folder, from which git would take its settings.

        It belongs only in a worktree's folder, and a missing file cannot be made read-only.
        """
        if self._git and os.path.lexists(self._git / "commondir"):
            kept = self._git / f"commondir.disabled-{os.urandom(4).hex()}"
            os.rename(self._git / "commondir", kept)
            self._services.notify(
                "a container pointed git at another repository's settings and hooks: "
                f"that file is now {kept}. Review its work before you use it",
                "warning",
            )

    def _guarded(self, work: Path) -> Iterator[Path]:
        yield _made(self.workdir / ".hmz")
        if self._services.folder.resolve().is_relative_to(self.workdir):
            yield _made(self._services.folder / ".hmz")
        if self._git is None:
            return
        if (self._top / ".git").is_file():
            yield self._top / ".git"
        for git in _with_submodules(self._git):
            yield from (_made(git / "hooks"), git / "config", git / "config.worktree")
        for entry in self._git.glob("worktrees/*"):
            checkout = _checkout_of(entry)
            if checkout == self._top:
                yield from (entry / "commondir", entry / "gitdir", entry / "config.worktree")
            elif not (checkout.is_relative_to(work) or checkout.is_relative_to(self.workdir)):
                # `git worktree prune` would remove it, since its checkout is not in the container.
                yield entry

    def _private_folder_in(self, folder: Path) -> Path | None:
        private = (Path.home(), self._services.folders.config, self._services.folders.state)
        return next((one for one in private if one.resolve().is_relative_to(folder)), None)


def _made(folder: Path) -> Path:
    """Create `folder` if it is missing, since only what exists can be made read-only."""
    with suppress(OSError):
        folder.mkdir()
    return folder


def _with_submodules(git: Path) -> Iterator[Path]:
    yield git
    for folder, subfolders, files in os.walk(git / "modules"):
        if "HEAD" in files and "config" in files:
            subfolders.clear()
            yield from _with_submodules(Path(folder))


def _checkout_of(entry: Path) -> Path:
    with suppress(OSError, ValueError):
        if (entry / "gitdir").is_file():
            pointer = os.fsdecode((entry / "gitdir").read_bytes()).removesuffix("\n")
            return Path(os.path.realpath(entry / pointer)).parent
    return Path("/")
