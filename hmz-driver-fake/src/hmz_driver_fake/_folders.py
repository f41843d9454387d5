"""Worktrees, snapshots, temporary clones and scratch folders of a fake environment."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Mapping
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
from hmz_driver_fake._disk import Disk, is_within, resolve

FOLDER_MIXINS: frozenset[type] = frozenset(
    {GitWorktreeEnvMixin, GitEnvMixin, TemporaryClonedDirEnvMixin, ScratchDirEnvMixin}
)
_REFS_HINT = "if the real repository has it, add it to FakeEnvDriver(refs=...)"
_COMMIT = re.compile(r"(HEAD|(refs/heads/|origin/)?(main|master)|[0-9a-f]{7,64})([~^]\d*)*")


class MemoryFolders(EnvExtension):
    """Imitates git without commits: every commit means the files that a checkout started with."""

    def __init__(self, disk: Disk, workdir: str, refs: Collection[str]) -> None:
        self._disk = disk
        self._head = Disk(disk.files)
        self._refs = frozenset(refs)
        self._numbers = count(1)
        self._checkouts = {workdir}
        self._snapshots: dict[str, Disk] = {}
        """By ref, oldest first. Each holds a whole checkout, at `/`."""
        self._worktrees: dict[object, str] = {}
        """The worktrees of this run and its resumptions, by the request that created each."""
        self._request_counts: Counter[object] = Counter()
        self._owners: dict[str, str | None] = {}
        """Each clone and scratch folder, with the flow call that owns it (None once that ends)."""

    def begin_run(self, *, resume: bool) -> None:
        self._request_counts.clear()
        if not resume:
            self._worktrees.clear()

    async def derive_worktree(self, use: EnvUse, *, ref: str | None, dir: str | None) -> str:
        workdir = use.workspace.workdir
        root, subfolder = self._find_checkout(workdir)
        request = resolve(workdir, dir) if dir else (use.call, workdir, ref)
        key = (request, self._request_counts[request])
        if key not in self._worktrees:
            if ref in self._snapshots:
                files = self._snapshots[ref].under("/")
            elif not ref or self._is_commit(ref):
                files = self._disk.under(root)
            else:
                raise WorktreeError(
                    f"{ref!r} is not a branch, tag or commit in {workdir}: {_REFS_HINT}"
                )
            folder = resolve(workdir, dir or f"/tmp/worktrees/{next(self._numbers)}")
            if self._disk.under(folder) or folder in self._checkouts:
                raise WorktreeError(f"{folder} is not empty")
            self._create_checkout(folder, files, head=files)
            self._worktrees[key] = folder
        self._request_counts[request] += 1
        return resolve(self._worktrees[key], subfolder)

    async def snapshot(self, use: EnvUse, name: str | None) -> str:
        workdir = use.workspace.workdir
        ref = f"{_snapshot_prefix(workdir)}{name or next(self._numbers)}"
        self._snapshots.pop(ref, None)
        self._snapshots[ref] = Disk()
        self._snapshots[ref].replace("/", self._disk.under(self._find_checkout(workdir)[0]))
        return ref

    async def rewind(self, use: EnvUse, ref: str) -> None:
        workdir = use.workspace.workdir
        snapshot = self._snapshots.get(_snapshot_prefix(workdir) + ref) or self._snapshots.get(ref)
        if snapshot is not None:
            files = snapshot.under(resolve("/", self._find_checkout(workdir)[1]))
        elif self._is_commit(ref):
            files = self._head.under(workdir)
        else:
            raise RewindError(f"{ref!r} is not a snapshot or commit of {workdir}: {_REFS_HINT}")
        self._disk.replace(workdir, files)

    async def snapshots(self, use: EnvUse) -> list[str]:
        prefix = _snapshot_prefix(use.workspace.workdir)
        return [ref for ref in self._snapshots if ref.startswith(prefix)]

    async def derive_temp_clone(self, use: EnvUse, id: str) -> str:
        folder = _temporary_folder("copies", use, id)
        if self._owners.get(folder) not in (None, use.call):
            raise TempCloneBusy(f"the clone {id!r} is in use by another call: use a different id")
        return self._acquire(use, folder, self._disk.under(use.workspace.workdir))

    async def destroy_temp_clone(self, use: EnvUse, id: str) -> None:
        self._remove(_temporary_folder("copies", use, id))

    async def derive_scratch(self, use: EnvUse, id: str) -> str:
        return self._acquire(use, _temporary_folder("scratch", use, id), {})

    async def destroy_scratch(self, use: EnvUse, id: str) -> None:
        self._remove(_temporary_folder("scratch", use, id))

    def _acquire(self, use: EnvUse, folder: str, files: Mapping[str, bytes]) -> str:
        async def release() -> None:
            if self._owners.get(folder) == use.call:
                self._owners[folder] = None
                if not use.can_resume:
                    self._remove(folder)

        if folder not in self._owners:
            head = self._head.under(use.workspace.workdir) if files else {}
            self._create_checkout(folder, files, head=head)
        if self._owners.get(folder) is None:
            self._owners[folder] = use.call
            use.at_call_end(release)
        return folder

    def _remove(self, folder: str) -> None:
        self._owners.pop(folder, None)
        self._checkouts.discard(folder)
        for ref in [ref for ref in self._snapshots if ref.startswith(_snapshot_prefix(folder))]:
            del self._snapshots[ref]
        self._disk.remove(folder)
        self._head.remove(folder)

    def _create_checkout(
        self, folder: str, files: Mapping[str, bytes], *, head: Mapping[str, bytes]
    ) -> None:
        self._disk.make_folder(folder)
        self._disk.replace(folder, files)
        self._head.replace(folder, head)
        self._checkouts.add(folder)

    def _find_checkout(self, workdir: str) -> tuple[str, str]:
        """Return the root of the checkout that holds `workdir`, and `workdir` relative to it."""
        roots = (root for root in self._checkouts if is_within(workdir, root))
        root = max(roots, key=len, default=workdir)
        return root, posixpath.relpath(workdir, root)

    def _is_commit(self, ref: str) -> bool:
        return ref in self._refs or _COMMIT.fullmatch(ref) is not None


def _snapshot_prefix(workdir: str) -> str:
    return f"refs/hmz/snapshots/{quote(workdir, safe='')}/"


def _temporary_folder(kind: str, use: EnvUse, id: str) -> str:
    return f"/tmp/{kind}/{quote(f'{use.workspace.workdir}/{id}', safe='')}"
