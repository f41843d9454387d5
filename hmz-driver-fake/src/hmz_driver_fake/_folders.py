"""Worktrees, snapshots, copies and scratch folders, on a disk in memory."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import count
from urllib.parse import quote

from hmz.flows import (
    GitEnvMixin,
    GitWorktreeEnvMixin,
    RewindError,
    ScratchDirEnvMixin,
    TempCloneBusy,
    TemporaryClonedDirEnvMixin,
    WorktreeError,
)
from hmz.plugins import EnvExtension, EnvUse
from hmz_driver_fake._disk import Disk, resolve

FOLDER_MIXINS: frozenset[type] = frozenset(
    {GitWorktreeEnvMixin, GitEnvMixin, TemporaryClonedDirEnvMixin, ScratchDirEnvMixin}
)


class MemoryFolders(EnvExtension):
    """There are no commits here: `HEAD` is the files that a folder started with."""

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._head = Disk(disk.files)
        self._numbers = count(1)
        self._snapshots: defaultdict[str, dict[str, dict[str, bytes]]] = defaultdict(dict)
        self._temporary: dict[str, str | None] = {}
        """Each copy and scratch folder, with the call that holds it if that has not ended."""

    async def derive_worktree(self, use: EnvUse, *, ref: str | None, dir: str | None) -> str:
        workdir = use.workspace.workdir
        folder = resolve(workdir, dir or f"/tmp/worktrees/{next(self._numbers)}")
        if self._disk.under(folder):
            raise WorktreeError(f"{folder} is not empty")
        files = self._snapshots[workdir].get(ref or "", self._disk.under(workdir))
        self._disk.replace(folder, files)
        self._head.replace(folder, files)
        return folder

    async def snapshot(self, use: EnvUse, name: str | None) -> str:
        workdir = use.workspace.workdir
        ref = f"refs/hmz/snapshots/{name or next(self._numbers)}"
        self._snapshots[workdir].pop(ref, None)
        self._snapshots[workdir][ref] = self._disk.under(workdir)
        return ref

    async def rewind(self, use: EnvUse, ref: str) -> None:
        workdir = use.workspace.workdir
        files = self._head.under(workdir) if ref == "HEAD" else self._snapshots[workdir].get(ref)
        if files is None:
            raise RewindError(f"{ref!r} is no snapshot of {workdir}")
        self._disk.replace(workdir, files)

    async def snapshots(self, use: EnvUse) -> list[str]:
        return list(self._snapshots[use.workspace.workdir])

    async def derive_temp_clone(self, use: EnvUse, id: str) -> str:
        folder = _temporary_folder("copies", use, id)
        if self._temporary.get(folder) not in (None, use.call):
            raise TempCloneBusy(f"another call holds the copy {id!r}: give this one its own id")
        return self._hold(use, folder, self._disk.under(use.workspace.workdir))

    async def destroy_temp_clone(self, use: EnvUse, id: str) -> None:
        self._remove(_temporary_folder("copies", use, id))

    async def derive_scratch(self, use: EnvUse, id: str) -> str:
        return self._hold(use, _temporary_folder("scratch", use, id), {})

    async def destroy_scratch(self, use: EnvUse, id: str) -> None:
        self._remove(_temporary_folder("scratch", use, id))

    def _hold(self, use: EnvUse, folder: str, files: Mapping[str, bytes]) -> str:
        async def release() -> None:
            if self._temporary.get(folder) == use.call:
                self._temporary[folder] = None
                if not use.can_resume:
                    self._remove(folder)

        if folder not in self._temporary:
            self._disk.replace(folder, files)
            self._head.replace(folder, self._head.under(use.workspace.workdir) if files else {})
        if self._temporary.get(folder) is None:
            self._temporary[folder] = use.call
            use.at_call_end(release)
        return folder

    def _remove(self, folder: str) -> None:
        self._temporary.pop(folder, None)
        self._snapshots.pop(folder, None)
        self._disk.replace(folder, {})
        self._head.replace(folder, {})


def _temporary_folder(kind: str, use: EnvUse, id: str) -> str:
    return f"/tmp/{kind}/{quote(f'{use.workspace.workdir}/{id}', safe='')}"
