"""Reading `[git+]URL[@REV]`."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from hmz.flows import FlowRefError
from hmz.plugins import without_credentials

_SCHEMES = ("https", "http", "ssh", "git", "file")
# A URL up to its path, or the `user@host:` of the short form for ssh.
_HOST = re.compile(r"(?!file:)(?:[a-z][a-z0-9+.-]*://[^/]*|[^/:]+:)")
_FILE_URL = re.compile(r"^file://(localhost(?=/))?")
# A path may hold `@` and so may a tag: `.git@` settles it, else the last that starts no folder.
_PATH_AND_REV = re.compile(r"(.*?\.git/?)@(.*)|(.*[^/])@(.*)")


@dataclass(frozen=True)
class Remote:
    """A repository, and a branch, tag or commit in it. No `rev` means its default branch."""

    url: str
    """Without credentials, so fit to show and store."""
    rev: str = ""
    signed_url: str = field(default="", repr=False, compare=False)
    """The URL as it was given, if that held credentials."""

    def __str__(self) -> str:
        return f"{self.url}@{self.rev}" if self.rev else self.url

    @property
    def name(self) -> str:
        last = re.split("[/:]", self.url.rstrip("/").removesuffix(".git").rstrip("/"))[-1]
        return re.sub(r"[^\w-]", "_", last)[:60] or "repository"


def parse_remote(location: str, folder: Path) -> Remote:
    """A path on this machine may be relative to `folder`."""
    text = location.removeprefix("git+")
    host = found[0] if (found := _HOST.match(text)) else ""
    if "://" in host:
        _check_url(text)
    path, rev = _FILE_URL.sub("", text.removeprefix(host)), ""
    # A folder's own name may look percent-encoded.
    is_plain = not host and path == text and os.path.isdir(_local(path, folder))
    decoded = str if is_plain else unquote
    is_whole = not host and os.path.isdir(_local(decoded(path), folder))
    if not is_whole and (split := _PATH_AND_REV.fullmatch(path)):
        path, rev = split[1] or split[3], split[2] or split[4]
        if not rev:
            raise FlowRefError(f"{without_credentials(location)} ends in @: name a revision there")
    if not path.strip("/") or host.startswith("-") or not text.isprintable():
        raise FlowRefError(
            f"{without_credentials(location)!r} names no repository: write git+URL[@REV]"
        )
    url = host + path if host else f"file://{_local(decoded(path), folder)}"
    bare = without_credentials(url)
    return Remote(bare, rev, url if url != bare else "")


def _local(path: str, folder: Path) -> str:
    return os.path.abspath(folder / os.path.expanduser(path))


def _check_url(text: str) -> None:
    """These errors quote nothing: where a URL is malformed, its secret cannot be told apart."""
    try:
        url = urlsplit(text)
        _ = url.port
    except ValueError:
        raise FlowRefError(
            "the git URL's host or port is malformed: percent-encode any / or # in a password"
        ) from None
    if url.scheme not in _SCHEMES:
        raise FlowRefError(f"git is not spoken over {url.scheme!r}: use {', '.join(_SCHEMES)}")
    if url.query or not url.hostname or url.hostname.startswith("-"):
        raise FlowRefError("a git URL needs a host's name, and takes no ?query")
