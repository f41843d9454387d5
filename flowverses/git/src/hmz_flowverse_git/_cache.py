"""A cache of checkouts by commit. Each is added by an atomic rename, so runs need no lock."""

import hashlib
import json
import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel, Field

from hmz.flows import FlowNotFound, FlowRefError
from hmz.plugins import RUN_MARK, Folders, PluginSettings, strip_control_codes, without_credentials
from hmz_flowverse_git._remotes import Remote

log = logging.getLogger("hmz.flowverse.git")

COMMIT = r"[0-9a-f]{40}|[0-9a-f]{64}"

_ABANDONED_SECONDS = 24 * 60 * 60


class Unreachable(FlowNotFound):
    """The remote did not answer, or denied access."""


_ERRORS = {"unreachable": Unreachable, "missing": FlowNotFound, "refused": FlowRefError}


class _Settings(BaseModel, extra="forbid", defer_build=True):
    patience: float = Field(default=20, gt=0, allow_inf_nan=False)


class Cache:
    def __init__(self, folders: Folders, settings: PluginSettings) -> None:
        self._root = folders.cache / "git"
        self._settings = settings

    def checkout(self, remote: Remote, commit: str) -> Path:
        """Return the path of a commit's files. It exists only once they have been fetched."""
        return self._root / "commits" / commit / remote.name

    def fetch(self, remote: Remote, rev: str) -> str:
        """Fetch `rev` into the cache if needed, and return the commit that it points to now."""
        if re.fullmatch(COMMIT, rev) and self.checkout(remote, rev).is_dir():
            return rev
        with self._draft(str(remote)) as temp_dir:
            commit = self._download(remote, rev, temp_dir)
            self._move_into_cache(temp_dir / "files", self.checkout(remote, commit))
            temp_file, revision_file = temp_dir / "revision", self._revision_file(remote, rev)
            temp_file.write_text(commit)
            revision_file.parent.mkdir(exist_ok=True)
            temp_file.replace(revision_file)
        return commit

    def releases(self, verse: str) -> Path:
        """Return the folder for the flows that were fetched through the index `verse`."""
        return (self._root / "releases" / verse).resolve()

    def copy(self, source: Path, target: Path) -> None:
        """Copy a folder of a checkout to `target`, in the cache.

        Raises:
            FlowNotFound: It has a symlink to something that would be left behind.
        """
        with self._draft(source.name) as temp_dir:
            files = shutil.copytree(source, temp_dir.resolve() / "files", symlinks=True)
            for path in files.rglob("*"):
                if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(files):
                    link = str(path.relative_to(files))
                    raise FlowNotFound(f"the symlink {link!r} points outside the flow's folder")
            self._move_into_cache(files, target)

    def last_fetched(self, remote: Remote) -> str | None:
        """Return the cached commit from the last fetch of this revision, if there is one."""
        with suppress(OSError, ValueError):
            commit = self._revision_file(remote, remote.rev).read_text()
            if re.fullmatch(COMMIT, commit) and self.checkout(remote, commit).is_dir():
                return commit
        return None

    @contextmanager
    def _draft(self, subject: str) -> Iterator[Path]:
        temp_root = self._root / "drafts"
        try:
            temp_root.mkdir(parents=True, exist_ok=True)
            _remove_abandoned(temp_root)
            with tempfile.TemporaryDirectory(dir=temp_root, ignore_cleanup_errors=True) as temp_dir:
                yield Path(temp_dir)
        except OSError as error:
            raise FlowNotFound(f"cannot cache {subject} in {self._root}: {error}") from None

    def _revision_file(self, remote: Remote, rev: str) -> Path:
        name = hashlib.sha256(ascii((remote.url, rev)).encode()).hexdigest()
        return self._root / "revisions" / name

    def _download(self, remote: Remote, rev: str, temp_dir: Path) -> str:
        request = {
            "url": remote.url_with_credentials or remote.url,
            "rev": rev,
            "cached": [path.parent.name for path in self._root.glob(f"commits/*/{remote.name}")],
            "temp_dir": str(temp_dir),
            "patience": self._settings.read("git", _Settings).patience,
        }
        stderr_file = temp_dir / "log"
        log.debug("fetching %s at %s into %s", remote.url, rev or "HEAD", temp_dir)
        with (
            stderr_file.open("w") as stderr,
            subprocess.Popen(
                [sys.executable, "-P", "-m", "hmz_flowverse_git._fetcher"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env={**os.environ, RUN_MARK: ""},
                start_new_session=True,
                text=True,
            ) as fetcher,
        ):
            assert fetcher.stdin is not None
            assert fetcher.stdout is not None
            print(json.dumps(request), file=fetcher.stdin, flush=True)
            line = fetcher.stdout.readline()
        stderr_tail = stderr_file.read_text(errors="replace").strip().rpartition("\n")[2]
        crashed = ("unreachable", stderr_tail or "the fetch was killed")
        outcome, text = json.loads(line) if line else crashed
        if outcome in _ERRORS:
            message = strip_control_codes(without_credentials(f"cannot fetch {remote}: {text}"))
            log.debug("%s", message)
            raise _ERRORS[outcome](message)
        log.debug("fetched %s: commit %s", remote.url, text)
        return str(text)

    @staticmethod
    def _move_into_cache(files: Path, checkout: Path) -> None:
        checkout.parent.mkdir(parents=True, exist_ok=True)
        try:
            files.rename(checkout)
        except OSError:
            # Not an error if the commit was already cached, perhaps by a concurrent run.
            if not checkout.is_dir():
                raise


def _remove_abandoned(temp_root: Path) -> None:
    """Remove the temporary folders that killed fetches left more than a day ago."""
    for temp_dir in temp_root.iterdir():
        try:
            if time.time() - temp_dir.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(temp_dir)
        except OSError as error:
            log.debug("cannot remove %s: %s", temp_dir, error)
