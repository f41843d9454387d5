"""Writing out a commit's files. Its tree is a stranger's, and may be crafted."""

import os
import stat
from pathlib import Path

from dulwich.objects import S_ISGITLINK, Commit, Tree
from dulwich.repo import Repo

from hmz_flowverse_git._fetcher import Failure

# A small repository can name one tree many times over, and so unfold into a full disk.
_MOST_ENTRIES = 200_000
_MOST_BYTES = 2**30


def write_commit(repository: Repo, commit: Commit, root: Path) -> None:
    try:
        links = _write_entries(repository, commit, root)
    except OSError as error:
        raise Failure("refused", f"its files cannot be written: {error}") from None
    # Only now: one link may lead through another.
    for link in links:
        if not Path(os.path.realpath(link)).is_relative_to(root.resolve()):
            raise Failure("refused", f"the link {link.relative_to(root)} leads out of it")


def _write_entries(repository: Repo, commit: Commit, root: Path) -> list[Path]:
    """Every path is made anew, in a folder made here, so nothing is written through a link."""
    links, entries, size = [], 0, 0
    root.mkdir()
    unwritten = [(root, repository[commit.tree])]
    while unwritten:
        folder, tree = unwritten.pop()
        if not isinstance(tree, Tree):
            raise Failure("refused", f"its folder {folder.relative_to(root)} is malformed")
        for entry in tree.iteritems():
            name, mode = os.fsdecode(entry.path), entry.mode
            if name.lower() in ("", ".", "..", ".git") or "/" in name:
                raise Failure("refused", f"its entry {name!r} leads out of its files")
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
            if entries > _MOST_ENTRIES or size > _MOST_BYTES:
                raise Failure("refused", f"it holds over {_MOST_ENTRIES} files or 1 GiB")
    return links
