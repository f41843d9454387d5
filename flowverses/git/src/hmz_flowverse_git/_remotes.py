"""Parses `[git+]URL[@REV]`."""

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
# Both a path and a tag may contain `@`. Split at `.git@` if present, else at the last `@` that does
# not start a folder name.
_PATH_AND_REV = re.compile(r"(.*?\.git/?)@(.*)|(.*[^/])@(.*)")


@dataclass(frozen=True)
class Remote:
    """A repository and a branch, tag or commit in it. An empty `rev` is the default branch."""

    url: str
    """The URL without credentials, safe to show and store."""
    rev: str = ""
    url_with_credentials: str = field(default="", repr=False, compare=False)
    """The original URL if it contained credentials, else empty."""

    def __str__(self) -> str:
        return f"{self.url}@{self.rev}" if self.rev else self.url

    @property
    def name(self) -> str:
        last = re.split("[/:]", self.url.rstrip("/").removesuffix(".git").rstrip("/"))[-1]
        return re.sub(r"[^\w-]", "_", last)[:60] or "repository"


def parse_remote(location: str, folder: Path) -> Remote:
    """Parse `location`, resolving a local path against `folder`. Raise `FlowRefError` if bad."""
    text = location.removeprefix("git+")
    host = found[0] if (found := _HOST.match(text)) else ""
    if "://" in host:
        _check_url(text)
    path, rev = _FILE_URL.sub("", text.removeprefix(host)), ""
    # Do not decode the name of an existing folder, even if it looks percent-encoded.
    is_plain = not host and path == text and os.path.isdir(_absolute_path(path, folder))
    decoded = str if is_plain else unquote
    has_no_rev = not host and os.path.isdir(_absolute_path(decoded(path), folder))
    if not has_no_rev and (split := _PATH_AND_REV.fullmatch(path)):
        path, rev = split[1] or split[3], split[2] or split[4]
        if not rev:
            raise FlowRefError(f"{without_credentials(location)} ends in @: add a revision")
    if not path.strip("/") or host.startswith("-") or not text.isprintable():
        raise FlowRefError(
            f"{without_credentials(location)!r} is not a repository: write git+URL[@REV]"
        )
    url = host + path if host else f"file://{_absolute_path(decoded(path), folder)}"
    bare = without_credentials(url)
    return Remote(bare, rev, url if url != bare else "")


def _absolute_path(path: str, folder: Path) -> str:
    return os.path.abspath(folder / os.path.expanduser(path))


def _check_url(text: str) -> None:
    """Validate a URL. Errors never quote it: a malformed URL cannot be reliably redacted."""
    try:
        url = urlsplit(text)
        _ = url.port
    except ValueError:
        raise FlowRefError(
            "the git URL's host or port is malformed: percent-encode any / or # in a password"
        ) from None
    if url.scheme not in _SCHEMES:
        raise FlowRefError(f"unsupported git URL scheme {url.scheme!r}: use {', '.join(_SCHEMES)}")
    if url.query or not url.hostname or url.hostname.startswith("-"):
        raise FlowRefError("a git URL needs a host name, and cannot have a ?query")
