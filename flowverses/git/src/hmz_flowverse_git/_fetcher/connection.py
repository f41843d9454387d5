"""Connects to a remote with the user's git configuration, without ever prompting."""

import math
import os
import shlex
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import unquote, urlsplit

from dulwich.client import (
    GitClient,
    HTTPUnauthorized,
    LocalGitClient,
    SSHGitClient,
    get_transport_and_path,
)
from dulwich.config import StackedConfig, apply_instead_of
from dulwich.errors import HangupException, NotGitRepository
from dulwich.objects import ObjectID
from dulwich.repo import Repo

_NO_PROMPTS = {"GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "", "GCM_INTERACTIVE": "never"}


class Connection:
    def __init__(self, url: str) -> None:
        self.waiting_since = math.inf
        """The time of the remote's last activity during a request, or infinity between them."""
        self._config = StackedConfig.default()
        self._url = apply_instead_of(self._config, url)
        self._client, self._path = self._open()

    def refs(self) -> dict[str, str]:
        """Map each ref to its object id. An annotated tag's commit may be under `NAME^{}`."""
        with self._waiting():
            try:
                found = self._client.get_refs(os.fsencode(self._path))
            except HTTPUnauthorized:
                # dulwich itself never asks a credential helper.
                if urlsplit(self._url).password or not (
                    login := _credentials_from_helper(self._url)
                ):
                    raise
                self._client, self._path = self._open(*login)
                found = self._client.get_refs(os.fsencode(self._path))
        return {os.fsdecode(ref): sha.decode() for ref, sha in found.refs.items() if sha}

    def fetch(self, into: Repo, objects: set[str], depth: int | None = None) -> None:
        wants = [ObjectID(sha.encode()) for sha in sorted(objects)]
        with self._waiting():
            self._client.fetch(
                self._path, into, lambda *_, **__: wants, progress=self._on_activity, depth=depth
            )

    def _open(
        self, username: str | None = None, password: str | None = None
    ) -> tuple[GitClient, str]:
        if self._url.startswith("file://"):
            return LocalGitClient(), _local_repository(self._url.removeprefix("file://"))
        client, path = get_transport_and_path(
            self._url,
            self._config,
            report_activity=self._on_activity,
            username=username,
            password=password,
            ssh_command=os.environ.get("GIT_SSH_COMMAND")
            or (shlex.quote(program) if (program := os.environ.get("GIT_SSH")) else None),
        )
        if isinstance(client, SSHGitClient):
            client.ssh_command += " -o BatchMode=yes"
            path = unquote(path)
        elif isinstance(client, LocalGitClient):
            path = _local_repository(path)
        return client, path

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        self._on_activity()
        try:
            yield
        finally:
            self.waiting_since = math.inf

    def _on_activity(self, *_: object) -> None:
        if not isinstance(self._client, LocalGitClient):
            self.waiting_since = time.monotonic()


def _local_repository(path: str) -> str:
    """Add `.git` where git would, so that a mirror that `insteadOf` names may have it or not."""
    return path if os.path.exists(path) else f"{path}.git"


def _credentials_from_helper(url: str) -> tuple[str, str] | None:
    with suppress(FileNotFoundError, KeyError):
        answer = subprocess.run(
            ["git", "credential", "fill"],
            input=f"url={url}\n\n",
            # Run outside any repository, because an agent could have edited its config.
            cwd="/",
            env=os.environ | _NO_PROMPTS,
            stdout=subprocess.PIPE,
            text=True,
            check=False,
        )
        fields = dict(line.partition("=")[::2] for line in answer.stdout.splitlines())
        return fields["username"], fields["password"]
    return None


def describe_error(error: BaseException) -> str:
    """Return a short, readable cause for a failed fetch."""
    if isinstance(error, HTTPUnauthorized):
        return "credentials are missing or wrong: store them in git's credential helper"
    if isinstance(error, NotGitRepository):
        return "there is no git repository there"
    if isinstance(error, HangupException) and error.stderr_lines:
        lines = (line.decode(errors="replace").strip("@ \r") for line in error.stderr_lines)
        return " ".join(filter(None, lines))
    # Prefer the underlying OSError: the HTTP library's message mostly names its own classes.
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, OSError):
            return str(cause)
        cause = cause.__cause__
    return str(error) or type(error).__name__
