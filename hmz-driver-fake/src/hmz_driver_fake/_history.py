"""Commits, branches and merges in memory. A merge compares whole files, not lines."""

import difflib
import hashlib
import re
from collections.abc import Iterator, Mapping
from typing import TypeAlias

from hmz.flows import EnvError, MergeConflict
from hmz_driver_fake._disk import Disk

Files: TypeAlias = Mapping[str, bytes]

_CONFLICT_MARKER = re.compile(rb"^(?:<{7,}|>{7,}) .*", re.MULTILINE)


class History:
    """The commits and branches that the checkouts of one fake environment share."""

    def __init__(self) -> None:
        self.branches: dict[str, str] = {}
        self._commits: dict[str, tuple[Files, tuple[str, ...]]] = {}
        """The files and parents of each, oldest first."""

    def add(self, files: Files, *parents: str) -> str:
        contents = repr((sorted(files.items()), parents)).encode()
        commit = hashlib.sha256(contents).hexdigest()[:40]
        self._commits[commit] = dict(files), parents
        return commit

    def find(self, ref: str) -> str | None:
        return ref if ref in self._commits else self.branches.get(ref.removeprefix("refs/heads/"))

    def files(self, commit: str) -> Files:
        return self._commits[commit][0]

    def has_parents(self, commit: str) -> bool:
        return bool(self._commits[commit][1])

    def merge_base(self, one: str, other: str) -> str:
        """Return the newest commit that both descend from, or `one` if there is none."""
        shared = self._ancestry(one) & self._ancestry(other)
        return next((commit for commit in reversed(self._commits) if commit in shared), one)

    def advance(self, branch: str, commit: str) -> None:
        if self.branches.get(branch, commit) not in self._ancestry(commit):
            raise EnvError(f"the branch {branch!r} has commits that {commit[:12]} lacks")
        self.branches[branch] = commit

    def diff(self, base: str, tip: str, files: Files) -> str:
        before = self.files(self.merge_base(base, tip))
        return "".join(
            f"{line}\n"
            for path in _differing(before, files)
            for line in _patch(path, before.get(path, b""), files.get(path, b""))
        )

    def _ancestry(self, commit: str) -> set[str]:
        found = {commit}
        for one, (_, parents) in reversed(self._commits.items()):
            if one in found:
                found.update(parents)
        return found


class Checkout:
    """A folder of `disk`, with the commit and branch that it is on."""

    def __init__(self, history: History, disk: Disk, folder: str, head: str) -> None:
        self.head = self._base = head
        self.branch = ""
        self._history = history
        self._disk = disk
        self._folder = folder
        self._merging: tuple[str, ...] = ()

    @property
    def files(self) -> Files:
        return self._disk.under(self._folder)

    def attach(self, branch: str) -> None:
        if (tip := self._history.branches.get(branch, self.head)) != self.head:
            self.shelve()
            self._disk.replace(self._folder, self._history.files(tip))
        self.branch = branch
        self._move_to(tip)

    def detach(self) -> None:
        self.branch = ""

    def commit(self) -> str | None:
        before, files = self._history.files(self._base), self.files
        unresolved = [
            path
            for path in _differing(before, files)
            if _markers(files.get(path, b"")) - _markers(before.get(path, b""))
        ]
        if unresolved:
            message = f"conflicts are unresolved in {', '.join(unresolved)}"
            raise MergeConflict(message, files=unresolved)
        if not self._merging and files == self._history.files(self.head):
            return None
        return self._move_to(self._history.add(files, self.head, *self._merging))

    def merge(self, commit: str, *, keep_conflicts: bool) -> str:
        history, files = self._history, dict(self.files)
        if self._merging:
            raise EnvError(f"a merge is unfinished in {self._folder}: commit or shelve it first")
        base = history.merge_base(self.head, commit)
        before, ours, theirs = map(history.files, (base, self.head, commit))
        incoming = sorted(set(_differing(before, theirs)).intersection(_differing(ours, theirs)))
        if dirty := [path for path in incoming if files.get(path) != ours.get(path)]:
            raise EnvError(f"merging would overwrite the changes to {', '.join(dirty)}")
        conflicts = [path for path in incoming if ours.get(path) != before.get(path)]
        changes = {path: theirs.get(path) for path in incoming}
        for path in conflicts:
            sides = ours.get(path, b""), theirs.get(path, b"")
            changes[path] = b"<<<<<<< HEAD\n%b=======\n%b>>>>>>> theirs\n" % sides
        if keep_conflicts or not conflicts:
            self._disk.replace(self._folder, _changed(files, changes))
        if conflicts:
            self._merging = (commit,) if keep_conflicts else ()
            raise MergeConflict(f"merging conflicts in {', '.join(conflicts)}", files=conflicts)
        if base in (self.head, commit):
            return self._move_to(commit if base == self.head else self.head)
        return self._move_to(history.add(_changed(ours, changes), self.head, commit))

    def shelve(self) -> str | None:
        committed, files = self._history.files(self.head), self.files
        self._disk.replace(self._folder, committed)
        self._merging = ()
        return None if files == committed else self._history.add(files, self.head)

    def save(self) -> str | None:
        """Return a commit or branch with all the work that was done here, if any was."""
        return self.shelve() or (None if self.head == self._base else self.branch or self.head)

    def _move_to(self, commit: str) -> str:
        if commit != self.head:
            self.head, self._merging = commit, ()
        if self.branch:
            self._history.branches[self.branch] = commit
        return commit


def _differing(one: Files, other: Files) -> list[str]:
    return sorted(path for path in {*one, *other} if one.get(path) != other.get(path))


def _changed(files: Files, changes: Mapping[str, bytes | None]) -> Files:
    return {path: data for path, data in {**files, **changes}.items() if data is not None}


def _markers(data: bytes) -> set[bytes]:
    return set(_CONFLICT_MARKER.findall(data))


def _patch(path: str, before: bytes, after: bytes) -> Iterator[str]:
    old, new = (data.decode(errors="replace").splitlines() for data in (before, after))
    yield f"diff --git a/{path} b/{path}"
    yield from difflib.unified_diff(old, new, f"a/{path}", f"b/{path}", lineterm="")
