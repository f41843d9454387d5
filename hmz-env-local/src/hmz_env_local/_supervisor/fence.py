"""What a fence opens, worked out once for both Landlock and Seatbelt."""

from __future__ import annotations

import os
import zlib
from contextlib import suppress

from . import folders, landlock, seatbelt, tree, wire
from .needs import SYSTEM, devices, git_folders, installation
from .zones import ALL, NONE, READ, zones_of

# Only what its tool makes again unasked. CARGO_HOME, say, also holds programs and logins.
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
# Kept under XDG_CACHE_HOME, yet installed on purpose: the moved cache links back to them.
_INSTALLED_IN_CACHE = ("ms-playwright", "Cypress", "huggingface", "pypoetry/virtualenvs")


class Enclosure:
    """One fence on this machine. Equal fences share a TMPDIR, so caches stay warm over a run."""

    def __init__(self, fence: wire.Message, home: str, root: str) -> None:
        self._fence = fence
        self._local, self._user, self._system = (
            fence["permission"][scope] for scope in ("local", "user", "system")
        )
        self._home = os.path.realpath(home)
        self._root = root
        self._temporary = os.path.join(root, f"{zlib.crc32(ascii(fence).encode()):08x}")
        os.makedirs(self._temporary, 0o700, exist_ok=True)

    def variables(self, inherited: dict[str, str]) -> dict[str, str]:
        """What to change in the machine's variables, for tools to work inside the fence."""
        changes = dict.fromkeys(["TMPDIR", *{"TMP", "TEMP"} & set(inherited)], self._temporary)
        # zsh keeps its here-documents by this, and not by TMPDIR.
        changes["TMPPREFIX"] = os.path.join(self._temporary, "zsh")
        if self._user < ALL:
            changes.update({name: os.path.join(self._temporary, name.lower()) for name in _CACHES})
            usual = inherited.get("XDG_CACHE_HOME") or os.path.join(self._home, ".cache")
            _link_installed(usual, changes["XDG_CACHE_HOME"])
        if self._user == NONE:
            # git stops at a settings file that it can see and cannot read.
            changes["GIT_CONFIG_GLOBAL"] = os.devnull
        return changes

    def enter(
        self, program: str, argv: list[str], variables: dict[str, str]
    ) -> tuple[str, list[str]]:
        """Fence this process in, or else the program. Returns what to execute."""
        opened = [(self._expand(path), READ) for path in self._fence["readable"]]
        opened += [(self._prepare(path), ALL) for path in self._fence["writable"]]
        if self._system == ALL:
            return program, argv
        workdir = os.path.realpath(self._fence["workdir"])
        opened += [(folders.run_folder(self._root), READ), (self._temporary, ALL)]
        opened += [(path, ALL) for path in devices()]
        opened += [(path, self._local) for path in git_folders(workdir)]
        if self._system == NONE:
            needed = (*SYSTEM, *installation(program, variables, self._home))
            opened += [(path, READ) for path in needed]
        zones = zones_of(
            self._fence["permission"],
            self._home,
            workdir,
            [(os.path.realpath(path), level) for path, level in opened],
        )
        if not tree.IS_LINUX:
            return seatbelt.PROGRAM, seatbelt.command(zones, [program, *argv[1:]])
        landlock.restrict(zones)
        return program, argv

    def _expand(self, path: str) -> str:
        return self._home + path[1:] if path == "~" or path.startswith("~/") else path

    def _prepare(self, path: str) -> str:
        path = self._expand(path)
        if not os.path.exists(path):
            try:
                os.makedirs(os.path.realpath(path), 0o700, exist_ok=True)
            except OSError as error:
                refusal = wire.refusal_of(error, f"make {path}, which the fence opens")
                raise wire.Refusal(refusal["refusal"], refusal["reason"]) from None
        return path


def _link_installed(usual_cache: str, moved_cache: str) -> None:
    # Only into a cache that is new: in one that a fenced process has had, a folder may be a link.
    with suppress(OSError):
        os.mkdir(moved_cache)
        for name in _INSTALLED_IN_CACHE:
            target, link = os.path.join(usual_cache, name), os.path.join(moved_cache, name)
            if os.path.isdir(target):
                os.makedirs(os.path.dirname(link), exist_ok=True)
                os.symlink(target, link)
