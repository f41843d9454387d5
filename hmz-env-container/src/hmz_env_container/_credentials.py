"""Keeps a CLI's login the same here and in a container, since a renewal revokes the old token.

It is copied, not mounted: a CLI renews it by renaming a new file over it, and the folder around
it holds the user's history, and settings that name commands to run.
"""

import json
import re
from collections.abc import Callable
from pathlib import Path

from hmz_env_container._shared_folder import SharedFile

# Some CLIs run a command that their login names, behind a `!` or under a URL as its key.
_TOKEN = re.compile(r"[\w .~+/=:@,-]*")
_KEY = re.compile(r"\w+")
_SECRET_KEY = re.compile(r"(access|refresh)(_?token)?|token|.*key", re.IGNORECASE)


class Credentials:
    """One login file, and its copy. Creating this makes the copy."""

    def __init__(self, original: Path, copy: SharedFile, warn: Callable[[str], None]) -> None:
        self._original = original
        self._copy = copy
        self._warn = warn
        self._agreed = original.read_bytes()
        self._has_warned = False
        copy.write(self._agreed)

    def sync(self) -> None:
        """Copy a change either way. If both have changed, this machine's wins."""
        try:
            here, there = self._original.read_bytes(), self._copy.read()
            if here != self._agreed:
                self._copy.write(here)
                self._agreed = here
            elif there and there != here:
                self._save(there)
        except FileNotFoundError:
            self._copy.remove()  # The user has signed out, or the file is being replaced.
            self._agreed = b""
        except OSError as error:
            self._warn_once(f"cannot keep {self._original} up to date with its copy: {error}")

    def _save(self, data: bytes) -> None:
        try:
            is_allowed = is_renewal(json.loads(self._agreed), json.loads(data))
        except (ValueError, RecursionError):
            return  # The CLI may be in the middle of writing it.
        if is_allowed:
            real = self._original.resolve()
            SharedFile(real.parent, Path(real.name)).write(data)
            self._agreed = data
        else:
            self._warn_once(
                f"the container changed more than tokens in its copy of {self._original}, "
                "so the change was not saved: you may have to sign in again"
            )

    def _warn_once(self, text: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            self._warn(text)


def is_renewal(old: object, new: object) -> bool:
    """Return True if `new` keeps the logins of `old`, and adds only tokens, names and numbers."""
    if new == old:
        return True
    if isinstance(new, dict):
        known = old if isinstance(old, dict) else {}
        kept = all(_is_kept(key, known[key], new.get(key)) for key in known)
        return kept and all(
            (key in known or _KEY.fullmatch(key)) and is_renewal(known.get(key), value)
            for key, value in new.items()
        )
    if isinstance(old, dict):
        return False
    if isinstance(new, list):
        return all(is_renewal(None, value) for value in new)
    return not isinstance(new, str) or bool(_TOKEN.fullmatch(new))


def _is_kept(key: str, old: object, new: object) -> bool:
    """Return False if an object is gone, or a token was blanked, as on signing out."""
    if old and isinstance(old, str) and _SECRET_KEY.fullmatch(key):
        return isinstance(new, str) and bool(new.strip())
    return isinstance(new, dict) or not isinstance(old, dict)
