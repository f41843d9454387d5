"""Writes a commit's files to disk. The tree is untrusted, and may be malicious."""

import os
import stat
from pathlib import Path

from dulwich.objects import S_ISGITLINK, Commit, Tree
from dulwich.repo import Repo

from hmz_flowverse_git._fetcher import FetchError

# A small repository can reference one tree many times, and expand to fill the disk.
_MAX_ENTRIES = 200_000
_MAX_BYTES = 2**30


def write_commit(repository: Repo, commit: Commit, root: Path) -> None:
    try:
        links = _write_entries(repository, commit, root)
    except OSError as error:
        raise FetchError("refused", f"its files cannot be written: {error}") from None
    # Check symlinks once all exist, because one may resolve through another.
    for link in links:
        if not Path(os.path.realpath(link)).is_relative_to(root.resolve()):
            raise FetchError(
                "refused", f"the symlink {link.relative_to(root)} points outside the tree"
            )


def _write_entries(repository: Repo, commit: Commit, root: Path) -> list[Path]:
    """Write the tree under `root`, and return its symlinks.

    Every path must be new, in a folder created here, so nothing is written through a symlink.
    """
    links, entries, size = [], 0, 0
    root.mkdir()
    unwritten = [(root, repository[commit.tree])]
    while unwritten:
        folder, tree = unwritten.pop()
        if not isinstance(tree, Tree):
            raise FetchError("refused", f"its folder {folder.relative_to(root)} is malformed")
        for entry in tree.iteritems():
            name, mode = os.fsdecode(entry.path), entry.mode
            if name.lower() in ("", ".", "..", ".git") or "/" in name:
                raise FetchError("refused", f"the entry {name!r} points outside the tree")
            path = folder / name
            if S_ISGITLINK(mode):
                path.mkdir()
            elif stat.S_ISDIR(mode):
                path.mkdir()
                unwritten.append((path, repository[entry.sha]))
            elif stat.S_ISLNK(mode):
                path.symlink_to(os.fsdecode(repository[entry.sha].as_raw_string()))
                links.append(path)
            else:
                path.touch(0o777 if mode & stat.S_IXUSR else 0o666, exist_ok=False)
                size += path.write_bytes(repository[entry.sha].as_raw_string())
            entries += 1
            if entries > _MAX_ENTRIES or size > _MAX_BYTES:
                raise FetchError("refused", f"it has over {_MAX_ENTRIES} files or 1 GiB")
    return links
