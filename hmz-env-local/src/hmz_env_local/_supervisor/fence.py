"""Computes the paths that a fence allows, for both Landlock and Seatbelt."""

from __future__ import annotations

import os
import zlib
from contextlib import suppress

from . import folders, landlock, process_tree, seatbelt, wire
from .required_paths import SYSTEM, devices, git_folders, installation
from .zones import ALL, NONE, READ, zones_of

# Only caches that their tool rebuilds on its own. CARGO_HOME, for example, is left out because it
# also holds programs and logins.
_CACHES = (
    "XDG_CACHE_HOME",
    "PIP_CACHE_DIR",
    "UV_CACHE_DIR",
    "npm_config_cache",
    "YARN_CACHE_FOLDER",
    "BUN_INSTALL_CACHE_DIR",
    "GOCACHE",
    "CCACHE_DIR",
)
# These live under XDG_CACHE_HOME but are installed by hand, so the redirected cache links to them.
_INSTALLED_IN_CACHE = ("ms-playwright", "Cypress", "huggingface", "pypoetry/virtualenvs")


class Sandbox:
    """One fence on this machine. Identical fences share a TMPDIR, and so share their caches."""

    def __init__(self, fence: wire.Message, home: str, root: str) -> None:
        self._fence = fence
        self._local, self._user, self._system = (
            fence["permission"][scope] for scope in ("local", "user", "system")
        )
        self._home = os.path.realpath(home)
        self._root = root
        self._tmpdir = os.path.join(root, f"{zlib.crc32(ascii(fence).encode()):08x}")
        os.makedirs(self._tmpdir, 0o700, exist_ok=True)

    def variables(self, inherited: dict[str, str]) -> dict[str, str]:
        """Return the environment variables to override so that tools work inside the fence."""
        changes = dict.fromkeys(["TMPDIR", *{"TMP", "TEMP"} & set(inherited)], self._tmpdir)
        # zsh writes here-documents under TMPPREFIX, not TMPDIR.
        changes["TMPPREFIX"] = os.path.join(self._tmpdir, "zsh")
        if self._user < ALL:
            changes.update({name: os.path.join(self._tmpdir, name.lower()) for name in _CACHES})
            usual = inherited.get("XDG_CACHE_HOME") or os.path.join(self._home, ".cache")
            _link_installed(usual, changes["XDG_CACHE_HOME"])
        if self._user == NONE:
            # git fails if its config file exists but is unreadable.
            changes["GIT_CONFIG_GLOBAL"] = os.devnull
        return changes

    def enter(
        self, program: str, argv: list[str], variables: dict[str, str]
    ) -> tuple[str, list[str]]:
        """Apply the fence, and return the program and arguments to execute.

        Linux restricts this process itself. macOS wraps the program in `sandbox-exec`.
        """
        allowed = [(self._expand(path), READ) for path in self._fence["readable"]]
        allowed += [(self._ensure_exists(path), ALL) for path in self._fence["writable"]]
        if self._system == ALL:
            return program, argv
        workdir = os.path.realpath(self._fence["workdir"])
        allowed += [(folders.run_folder(self._root), READ), (self._tmpdir, ALL)]
        allowed += [(path, ALL) for path in devices()]
        allowed += [(path, self._local) for path in git_folders(workdir)]
        if self._system == NONE:
            needed = (*SYSTEM, *installation(program, variables, self._home))
            allowed += [(path, READ) for path in needed]
        zones = zones_of(
            self._fence["permission"],
            self._home,
            workdir,
            [(os.path.realpath(path), level) for path, level in allowed],
        )
        if not process_tree.IS_LINUX:
            return seatbelt.PROGRAM, seatbelt.command(zones, [program, *argv[1:]])
        landlock.restrict(zones)
        return program, argv

    def _expand(self, path: str) -> str:
        return self._home + path[1:] if path == "~" or path.startswith("~/") else path

    def _ensure_exists(self, path: str) -> str:
        path = self._expand(path)
        if not os.path.exists(path):
            try:
                os.makedirs(os.path.realpath(path), 0o700, exist_ok=True)
            except OSError as error:
                reply = wire.error_reply(error, f"create {path}, which the fence makes writable")
                raise wire.RequestError(reply["error"], reply["reason"]) from None
        return path


def _link_installed(usual_cache: str, moved_cache: str) -> None:
    # Link only into a newly created cache. A fenced process could have replaced a folder of an
    # existing one with a symlink.
    with suppress(OSError):
        os.mkdir(moved_cache)
        for name in _INSTALLED_IN_CACHE:
            target, link = os.path.join(usual_cache, name), os.path.join(moved_cache, name)
            if os.path.isdir(target):
                os.makedirs(os.path.dirname(link), exist_ok=True)
                os.symlink(target, link)
