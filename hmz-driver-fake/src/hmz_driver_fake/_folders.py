"""Worktrees, commits, snapshots, temporary clones and scratch folders of a fake environment."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Mapping
from itertools import count
from urllib.parse import quote

from hmz.flows import (
    EnvError,
    GitEnvMixin,
    GitRepoEnvMixin,
    GitWorktreeEnvMixin,
    MergeConflict,
    RewindError,
    ScratchDirEnvMixin,
    TempCloneBusy,
    TemporaryClonedDirEnvMixin,
    WorktreeError,
)
from hmz.plugins import EnvExtension, EnvUse
from hmz_driver_fake._disk import Disk, is_within, resolve
from hmz_driver_fake._history import Checkout, History

FOLDER_MIXINS: frozenset[type] = frozenset(
    {
        GitWorktreeEnvMixin,
        GitEnvMixin,
        GitRepoEnvMixin,
        TemporaryClonedDirEnvMixin,
        ScratchDirEnvMixin,
    }
)
_REFS_HINT = "if the real repository has it, add it to FakeEnvDriver(refs=...)"
_COMMIT = re.compile(r"(HEAD|(refs/heads/|origin/)?(main|master)|[0-9a-f]{7,64})([~^]\d*)*")


class MemoryFolders(EnvExtension):
    """Imitates git. A commit that no flow made means the files that a checkout started with."""

    def __init__(self, disk: Disk, workdir: str, refs: Collection[str]) -> None:
        self._disk = disk
        self._head = Disk(disk.files)
        self._refs = frozenset(refs)
        self._numbers = count(1)
        self.history = History()
        self._first_commit = self.history.add(disk.under(workdir))
        self._checkouts = {workdir: Checkout(self.history, disk, workdir, self._first_commit)}
        self._derived: dict[str, bool] = {}
        """Whether each worktree that has not been removed is temporary."""
        self._snapshots: dict[str, Disk] = {}
        """By ref, oldest first. Each holds a whole checkout, at `/`."""
        self._worktrees: dict[object, str] = {}
        """The worktrees of this run and its resumptions, by the request that created each."""
        self._request_counts: Counter[object] = Counter()
        self._owners: dict[str, str | None] = {}
        """Each clone and scratch folder, with the flow call that owns it (None once that ends)."""
        self._ids: dict[str, str] = {}
        """The id that a flow gave each clone and scratch folder."""

    def temporary_ids(self, kind: str) -> list[str]:
        return [id for folder, id in self._ids.items() if is_within(folder, f"/tmp/{kind}")]

    def begin_run(self, *, resume: bool) -> None:
        self._request_counts.clear()
        for checkout in self._checkouts.values():
            checkout.detach()
        if not resume:
            self._worktrees.clear()

    async def derive_worktree(
        self,
        use: EnvUse,
        *,
        ref: str | None,
        dir: str | None,
        branch: str = "",
        merge: str = "",
        temporary: bool = False,
    ) -> str:
        workdir = use.workspace.workdir
        request = resolve(workdir, dir) if dir else (use.call, workdir, ref, merge, temporary)
        key = branch or (request, self._request_counts[request])
        if branch:
            self._refuse_if_checked_out(branch, WorktreeError)
        if temporary or self._worktrees.get(key) not in self._derived:
            folder = resolve(workdir, dir or f"/tmp/worktrees/{next(self._numbers)}")
            self._add_worktree(use, folder, self.history.branches.get(branch, ref), merge)
            self._worktrees[key], self._derived[folder] = folder, temporary
        if branch:
            self._checkouts[self._worktrees[key]].attach(branch)
        else:
            self._request_counts[request] += 1
        return resolve(self._worktrees[key], self._find_checkout(workdir)[1])

    def _add_worktree(self, use: EnvUse, folder: str, ref: str | None, merge: str) -> None:
        root = self._find_checkout(use.workspace.workdir)[0]
        if ref in self._snapshots or self.history.find(ref or ""):
            commit = self._require(use, ref or "")
        else:
            if ref:
                self._require(use, ref, WorktreeError)
            source, files = self._checkouts.get(root), self._disk.under(root)
            commit = source.head if source else self._first_commit
            if files != self.history.files(commit):
                commit = self.history.add(files, commit)
        if self._disk.under(folder) or folder in self._checkouts:
            raise WorktreeError(f"{folder} is not empty")
        merged = merge and self._require(use, merge, WorktreeError)
        self._create_checkout(folder, self.history.files(commit), head=self.history.files(commit))
        self._checkouts[folder] = Checkout(self.history, self._disk, folder, commit)
        try:
            if merged:
                self._checkouts[folder].merge(merged, keep_conflicts=False)
        except MergeConflict:
            self._remove(folder)
            raise

    async def remove_worktree(self, use: EnvUse, workdir: str) -> str | None:
        if not any(is_within(workdir, folder) for folder in self._worktrees.values()):
            raise WorktreeError(f"{workdir} is not a worktree from this run's derive_worktree")
        folder = self._find_checkout(workdir)[0]
        if folder not in self._derived:
            return None
        work = None if self._derived.pop(folder) else self._checkouts[folder].save()
        self._remove(folder)
        return work

    async def head(self, use: EnvUse) -> str:
        return self._checkout(use).head

    async def commit_of(self, use: EnvUse, ref: str) -> str | None:
        return self._resolve(use, ref)

    async def commit(self, use: EnvUse, message: str) -> str | None:
        return self._checkout(use).commit()

    async def diff(self, use: EnvUse, base: str | None, ref: str | None) -> str:
        tip = self._require(use, ref or "HEAD")
        files = self.history.files(tip) if ref else self._checkout(use).files
        return self.history.diff(self._require(use, base or "HEAD"), tip, files)

    async def merge(self, use: EnvUse, ref: str, *, keep_conflicts: bool) -> str:
        return self._checkout(use).merge(self._require(use, ref), keep_conflicts=keep_conflicts)

    async def shelve(self, use: EnvUse) -> str | None:
        return self._checkout(use).shelve()

    async def advance(self, use: EnvUse, branch: str, ref: str) -> None:
        self._refuse_if_checked_out(branch, EnvError)
        self.history.advance(branch, self._require(use, ref))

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
        elif commit := self._made_commit(use, ref):
            files = self._disk_of(commit).under(resolve("/", self._find_checkout(workdir)[1]))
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
        return self._acquire(use, id, folder, self._disk.under(use.workspace.workdir))

    async def destroy_temp_clone(self, use: EnvUse, id: str) -> None:
        self._remove(_temporary_folder("copies", use, id))

    async def derive_scratch(self, use: EnvUse, id: str) -> str:
        return self._acquire(use, id, _temporary_folder("scratch", use, id), {})

    async def destroy_scratch(self, use: EnvUse, id: str) -> None:
        self._remove(_temporary_folder("scratch", use, id))

    def _acquire(self, use: EnvUse, id: str, folder: str, files: Mapping[str, bytes]) -> str:
        async def release() -> None:
            if self._owners.get(folder) == use.call:
                self._owners[folder] = None
                if not use.can_resume:
                    self._remove(folder)

        if folder not in self._owners:
            head = self._head.under(use.workspace.workdir) if files else {}
            self._create_checkout(folder, files, head=head)
            self._ids[folder] = id
        if self._owners.get(folder) is None:
            self._owners[folder] = use.call
            use.at_call_end(release)
        return folder

    def _remove(self, folder: str) -> None:
        self._owners.pop(folder, None)
        self._ids.pop(folder, None)
        self._checkouts.pop(folder, None)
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
        self._checkouts[folder] = Checkout(self.history, self._disk, folder, self.history.add(head))

    def _find_checkout(self, workdir: str) -> tuple[str, str]:
        """Return the root of the checkout that holds `workdir`, and `workdir` relative to it."""
        roots = (root for root in self._checkouts if is_within(workdir, root))
        root = max(roots, key=len, default=workdir)
        return root, posixpath.relpath(workdir, root)

    def _checkout(self, use: EnvUse) -> Checkout:
        root = self._find_checkout(use.workspace.workdir)[0]
        if root not in self._checkouts:
            raise EnvError(f"{root} is not in a git repository")
        return self._checkouts[root]

    def _made_commit(self, use: EnvUse, ref: str) -> str | None:
        """Return the commit that `ref` names, if a flow has made that commit or branch."""
        if ref == "HEAD":
            checkout = self._checkouts.get(self._find_checkout(use.workspace.workdir)[0])
            return checkout.head if checkout and self.history.has_parents(checkout.head) else None
        return self.history.find(ref)

    def _resolve(self, use: EnvUse, ref: str) -> str | None:
        if ref == "HEAD":
            return self._checkout(use).head
        if ref in self._snapshots:
            return self.history.add(self._snapshots[ref].under("/"), self._checkout(use).head)
        is_given = self._is_commit(ref) or ref.removeprefix("refs/heads/") in self._refs
        return self.history.find(ref) or (self._first_commit if is_given else None)

    def _require(self, use: EnvUse, ref: str, error_type: type[EnvError] = EnvError) -> str:
        if commit := self._resolve(use, ref):
            return commit
        workdir = use.workspace.workdir
        raise error_type(f"{ref!r} is not a branch, tag or commit in {workdir}: {_REFS_HINT}")

    def _disk_of(self, commit: str) -> Disk:
        return Disk({f"/{path}": data for path, data in self.history.files(commit).items()})

    def _refuse_if_checked_out(self, branch: str, error_type: type[EnvError]) -> None:
        for folder, checkout in self._checkouts.items():
            if checkout.branch == branch:
                raise error_type(f"the branch {branch!r} is checked out in {folder}: name another")

    def _is_commit(self, ref: str) -> bool:
        return ref in self._refs or _COMMIT.fullmatch(ref) is not None


def _snapshot_prefix(workdir: str) -> str:
    return f"refs/hmz/snapshots/{quote(workdir, safe='')}/"


def _temporary_folder(kind: str, use: EnvUse, id: str) -> str:
    return f"/tmp/{kind}/{quote(f'{use.workspace.workdir}/{id}', safe='')}"
