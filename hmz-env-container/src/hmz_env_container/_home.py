"""A container's home folder: copies of its CLIs' logins and settings, and then their sessions.

It is in hmz's state folder, and is kept for as long as the run can be resumed.
"""

import asyncio
import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from hmz.flows import EnvError
from hmz.plugins import CliFolder, EnvExtension, RunCli, Services, Workspace
from hmz_env_container._credentials import Credentials
from hmz_env_container._mounts import Mount
from hmz_env_container._shared_folder import SharedFile, remove_matches, remove_tree

HOME = "/hmz/home"
_SYNC_SECONDS = 0.5


def containers_folder(services: Services) -> Path:
    return services.folders.state / "containers" / services.run


class HomeRemover(EnvExtension):
    """Removes the homes of an unfinished run along with its record."""

    async def settle(self, local: Workspace) -> None:
        remove_tree(containers_folder(self.services))


class Home:
    """The home of the containers that have the same engine and settings."""

    def __init__(self, folder: Path, services: Services) -> None:
        self.folder = folder
        self.mounts: list[Mount] = []
        self._services = services
        self._copies: list[tuple[Path, Path]] = []
        """A mounted folder, and a glob in it."""
        self._credentials: dict[SharedFile, Credentials] = {}
        self._syncing: asyncio.Task[None] | None = None
        containers_folder(services).mkdir(0o700, parents=True, exist_ok=True)
        self._home = self._mount("home", HOME)

    def add_logins(self, clis: Iterable[RunCli]) -> None:
        """Copy in what each CLI declares, and sync its credentials from now on."""
        warn = partial(self._services.notify, level="warning")
        folders = [(one, *self._locate(one, cli)) for cli in clis for one in cli.login.folders]
        for declared, _, root, within in folders:
            self._copies += [
                (root, within / one) for one in declared.settings + declared.credentials
            ]
        # Settings that an agent left before a resume could send the gateway's key elsewhere.
        self._remove_copies()
        for declared, source, root, within in folders:
            for file in _files(source, declared.settings):
                copy = SharedFile(root, within / file.relative_to(source))
                copy.write(file.read_bytes(), file.stat().st_mode & 0o100 | 0o600)
            for file in _files(source, declared.credentials):
                copy = SharedFile(root, within / file.relative_to(source))
                self._credentials[copy] = Credentials(file, copy, warn)
        if self._credentials:
            self._syncing = self._services.spawn(self._sync_forever())

    async def add_git_settings(self, local: Workspace, workdir: str) -> None:
        """Copy in the user's name and ignore list, so that commits are as they would be here."""

        async def setting(*arguments: str) -> str:
            with suppress(EnvError):
                done = await local.machine.run(["git", "config", *arguments], cwd=workdir)
                return done.stdout.decode(errors="replace").strip()
            return ""

        user = {key: await setting(f"user.{key}") for key in ("name", "email")}
        lines = [
            f"{key} = {json.dumps(user[key], ensure_ascii=False)}" for key in user if user[key]
        ]
        SharedFile(self._home, Path(".gitconfig")).write("\n".join(["[user]", *lines, ""]).encode())
        default = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/ignore")
        ignore = Path(
            await setting("--global", "--includes", "--path", "core.excludesFile") or default
        )
        if ignore.is_file():
            SharedFile(self._home, Path(".config/git/ignore")).write(ignore.read_bytes())

    def close(self) -> None:
        """Save any renewed login, and remove the copies."""
        if self._syncing is not None:
            self._syncing.cancel()
        for credentials in self._credentials.values():
            credentials.sync()
        self._remove_copies()

    def _remove_copies(self) -> None:
        for root, glob in self._copies:
            remove_matches(root, glob)

    def _locate(self, declared: CliFolder, cli: RunCli) -> tuple[Path, Path, Path]:
        """Return a CLI's folder here, and the mounted folder and the path in it for the copies."""
        account = cli.account_variables
        # An account's variables reach the CLI as they are, so its folder keeps its path inside.
        if named := account.get(declared.variable):
            return self._account_folder(named, Path())
        if named := account.get("HOME"):
            return self._account_folder(named, Path(declared.default))
        source = os.environ.get(declared.variable) or Path.home() / declared.default
        return Path(source).expanduser(), self._home, Path(declared.default)

    def _account_folder(self, named: str, within: Path) -> tuple[Path, Path, Path]:
        if named.startswith("~/"):
            return Path(named).expanduser() / within, self._home, named[2:] / within
        path = os.path.abspath(self._services.folder / named)
        digest = hashlib.sha256(os.fsencode(path)).hexdigest()[:12]
        return path / within, self._mount(f"account-{digest}", path), within

    def _mount(self, name: str, target: str) -> Path:
        (folder := self.folder / name).mkdir(0o700, parents=True, exist_ok=True)
        self.mounts.append(Mount(str(folder), target, is_writable=True))
        return folder

    async def _sync_forever(self) -> None:
        while True:
            await asyncio.sleep(_SYNC_SECONDS)
            for credentials in self._credentials.values():
                credentials.sync()


def _files(folder: Path, globs: Iterable[str]) -> Iterator[Path]:
    return (path for glob in globs for path in folder.glob(glob) if path.is_file())
