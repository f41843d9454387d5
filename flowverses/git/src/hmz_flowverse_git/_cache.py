"""Checkouts by commit. Each appears whole, by one rename, so runs share them without a lock."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, Field

from hmz.flows import FlowNotFound, FlowRefError
from hmz.plugins import RUN_MARK, Folders, PluginSettings, strip_control_codes, without_credentials
from hmz_flowverse_git._remotes import Remote

COMMIT = r"[0-9a-f]{40}|[0-9a-f]{64}"

_ABANDONED_SECONDS = 24 * 60 * 60


class Unreachable(FlowNotFound):
    """The remote gave no answer, or would not let us in."""


_ERRORS = {"unreachable": Unreachable, "missing": FlowNotFound, "refused": FlowRefError}


class _Settings(BaseModel, extra="forbid", defer_build=True):
    patience: float = Field(default=20, gt=0, allow_inf_nan=False)


class Cache:
    def __init__(self, folders: Folders, settings: PluginSettings) -> None:
        self._root = folders.cache / "git"
        self._settings = settings

    def checkout(self, remote: Remote, commit: str) -> Path:
        """Where a commit's files are, if they have been fetched."""
        return self._root / "commits" / commit / remote.name

    def fetch(self, remote: Remote, rev: str) -> str:
        """The commit that `rev` means now, with its checkout in place."""
        if re.fullmatch(COMMIT, rev) and self.checkout(remote, rev).is_dir():
            return rev
        drafts = self._root / "drafts"
        try:
            drafts.mkdir(parents=True, exist_ok=True)
            _sweep(drafts)
            with tempfile.TemporaryDirectory(dir=drafts, ignore_cleanup_errors=True) as draft:
                commit = self._download(remote, rev, Path(draft))
                self._adopt(Path(draft, "files"), self.checkout(remote, commit))
                note = Path(draft, "note")
                note.write_text(commit)
                self._note(remote, rev).parent.mkdir(exist_ok=True)
                note.replace(self._note(remote, rev))
        except OSError as error:
            raise FlowNotFound(f"cannot keep {remote} in {self._root}: {error}") from None
        return commit

    def last_fetched(self, remote: Remote) -> str | None:
        with suppress(OSError, ValueError):
            commit = self._note(remote, remote.rev).read_text()
            if re.fullmatch(COMMIT, commit) and self.checkout(remote, commit).is_dir():
                return commit
        return None

    def _note(self, remote: Remote, rev: str) -> Path:
        name = hashlib.sha256(ascii((remote.url, rev)).encode()).hexdigest()
        return self._root / "revisions" / name

    def _download(self, remote: Remote, rev: str, draft: Path) -> str:
        order = {
            "url": remote.signed_url or remote.url,
            "rev": rev,
            "cached": [path.parent.name for path in self._root.glob(f"commits/*/{remote.name}")],
            "draft": str(draft),
            "patience": self._settings.read("git", _Settings).patience,
        }
        log = draft / "log"
        with (
            log.open("w") as complaints,
            subprocess.Popen(
                [sys.executable, "-P", "-m", "hmz_flowverse_git._fetcher"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=complaints,
                env={**os.environ, RUN_MARK: ""},
                start_new_session=True,
                text=True,
            ) as fetcher,
        ):
            assert fetcher.stdin is not None
            assert fetcher.stdout is not None
            print(json.dumps(order), file=fetcher.stdin, flush=True)
            line = fetcher.stdout.readline()
        last_words = log.read_text(errors="replace").strip().rpartition("\n")[2]
        outcome, text = json.loads(line) if line else ("unreachable", last_words or "it was killed")
        if outcome in _ERRORS:
            raise _ERRORS[outcome](
                strip_control_codes(without_credentials(f"cannot fetch {remote}: {text}"))
            )
        return str(text)

    @staticmethod
    def _adopt(files: Path, checkout: Path) -> None:
        checkout.parent.mkdir(parents=True, exist_ok=True)
        try:
            files.rename(checkout)
        except OSError:
            # It was cached already, or another run got there first.
            if not checkout.is_dir():
                raise


def _sweep(drafts: Path) -> None:
    """Remove what fetches that were killed have left."""
    for draft in drafts.iterdir():
        with suppress(OSError):
            if time.time() - draft.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(draft)
