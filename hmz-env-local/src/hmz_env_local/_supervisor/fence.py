"""Computes the paths that a fence allows, for both Landlock and Seatbelt."""

from __future__ import annotations

import os
import zlib
from contextlib import suppress

from . import caches, folders, gnupg, landlock, process_tree, seatbelt, temporary, wire
from .paths import is_within, read_text
from .required_paths import SYSTEM, devices, git_folders, installation
from .zones import ALL, NONE, READ, level_at, zones_of

_SCOPES = ("local", "user", "system")
_LEVEL_NAMES = ("none", "read", "all")


def enter(
    request: wire.Message, run: folders.RunFolders, program: str, variables: dict[str, str]
) -> tuple[str, list[str], dict[str, str]]:
    """Apply the request's fence. Return the program, arguments and extra variables to execute.

    Linux restricts this process itself. macOS wraps the program in `sandbox-exec`.
    """
    fence, argv = request["fence"], request["argv"]
    home = os.path.realpath(request["home"])
    named = [(_expand(path, home), READ) for path in fence["readable"]]
    named += [(_ensure_exists(_expand(path, home)), ALL) for path in fence["writable"]]
    if fence["permission"]["system"] == ALL:
        return program, argv, {}
    sandbox = _Sandbox(fence, home, request["inherited"], run)
    zones = sandbox.zones(named, program, variables)
    # The workdir needs a grant of its own only if the one for "/" is not enough.
    if fence["permission"]["local"] > fence["permission"]["system"]:
        landlock.check_file_system(sandbox.workdir, read_text("/proc/self/mounts"))
    changes = sandbox.variables(zones)
    zones = sandbox.open_temporary_folders(zones, request["protected"])
    if not process_tree.IS_LINUX:
        return seatbelt.PROGRAM, seatbelt.command(zones, [program, *argv[1:]]), changes
    if level_at(os.path.realpath("/tmp"), zones) < ALL:
        # The JVM ignores TMPDIR. It announces this variable on stderr, so set it only if needed.
        options = request["inherited"].get("JAVA_TOOL_OPTIONS", "")
        changes["JAVA_TOOL_OPTIONS"] = f'-Djava.io.tmpdir="{changes["TMPDIR"]}" {options}'.strip()
    landlock.restrict(zones)
    return program, argv, changes


class _Sandbox:
    """One fence on this machine. Identical fences in a run share a TMPDIR."""

    def __init__(
        self, fence: wire.Message, home: str, inherited: dict[str, str], run: folders.RunFolders
    ) -> None:
        self._permission = fence["permission"]
        self._local, self._user, self._system = (self._permission[scope] for scope in _SCOPES)
        self._home = home
        self._inherited = inherited
        self._run = run
        self.workdir = os.path.realpath(fence["workdir"])
        self._git_folders = git_folders(self.workdir)
        self._tmpdir = run.make_tmpdir(f"{zlib.crc32(ascii(fence).encode()):08x}")
        self._cache = self._make_cache() if self._user < ALL else self._tmpdir

    def zones(
        self, named: list[tuple[str, int]], program: str, variables: dict[str, str]
    ) -> dict[str, int]:
        """Return the zones of the permission, the `named` paths and what programs need."""
        allowed = [*named, (self._run.run_folder, READ)]
        allowed += [(path, ALL) for path in (self._tmpdir, self._cache, *devices())]
        environments = caches.poetry_environments(self._inherited, self._home, self.workdir)
        allowed += [(path, self._local) for path in (*self._git_folders, *environments)]
        if self._system == NONE:
            needed = (*SYSTEM, *installation(program, variables, self._home))
            allowed += [(path, READ) for path in needed]
        allowed = [(os.path.realpath(path), level) for path, level in allowed]
        return zones_of(self._permission, self._home, self.workdir, allowed)

    def variables(self, zones: dict[str, int]) -> dict[str, str]:
        """Return the environment variables to override so that tools work inside `zones`."""

        def is_writable(path: str) -> bool:
            return level_at(os.path.realpath(path), zones) == ALL

        changes = dict.fromkeys(["TMPDIR", *{"TMP", "TEMP"} & set(self._inherited)], self._tmpdir)
        # zsh writes here-documents under TMPPREFIX, not TMPDIR.
        changes["TMPPREFIX"] = os.path.join(self._tmpdir, "zsh")
        if self._user < ALL:
            changes.update(
                caches.move(self._cache, self._inherited, self._home, self.workdir, is_writable)
            )
        if self._user == NONE:
            # git fails if its config file exists but is unreadable.
            changes["GIT_CONFIG_GLOBAL"] = os.devnull
            return changes
        default = os.path.join(self._home, ".gnupg")
        usual = os.path.abspath(self._inherited.get("GNUPGHOME") or default)
        if os.path.isdir(usual) and not is_writable(usual):
            changes["GNUPGHOME"] = os.path.join(self._tmpdir, "gnupg")
            gnupg.make_home(changes["GNUPGHOME"], usual, os.path.realpath(usual) == default)
        return changes

    def open_temporary_folders(self, zones: dict[str, int], workdirs: list[str]) -> dict[str, int]:
        """Return `zones` with the shared temporary folders open. `workdirs` are the run's."""
        own = (self._run.private, *folders.hmz_folders(self._inherited, self._home))
        projects = (self.workdir, *self._git_folders, *workdirs)
        sealed = {os.path.realpath(path) for path in own}
        if self._local < ALL:
            sealed.add(self.workdir)
        protected = {self._home, "/", *sealed, *map(os.path.realpath, projects)}
        # Other programs' temporary files are among what system=NONE hides.
        shared = temporary.shared_folders(self._inherited) if self._system > NONE else []
        candidates = {os.path.realpath(path) for path in (*shared, *temporary.darwin_folders())}
        opened = [
            folder
            for folder in candidates - protected
            if os.path.isdir(folder) and not any(is_within(folder, path) for path in sealed)
        ]
        return temporary.open_folders(zones, opened, protected)

    def _make_cache(self) -> str:
        """Return the project's cache folder for this permission, or TMPDIR if it cannot have one.

        Each permission has its own, so that a role cannot plant code for one that may do more.
        """
        # A home folder under version control does not make everything in it one project.
        repositories = [path for path in self._git_folders if path != f"{self._home}/.git"]
        folder = os.path.join(
            os.path.realpath(folders.hmz_cache(self._inherited, self._home)),
            "projects",
            caches.project_name(repositories[0] if repositories else self.workdir),
            "-".join(_LEVEL_NAMES[self._permission[scope]] for scope in _SCOPES),
        )
        with suppress(OSError):
            os.makedirs(folder, 0o700, exist_ok=True)
            if os.path.realpath(folder) == folder and os.access(folder, os.W_OK):
                return folder
        return self._tmpdir


def _expand(path: str, home: str) -> str:
    return home + path[1:] if path == "~" or path.startswith("~/") else path


def _ensure_exists(path: str) -> str:
    if not os.path.exists(path):
        try:
            os.makedirs(os.path.realpath(path), 0o700, exist_ok=True)
        except OSError as error:
            reply = wire.error_reply(error, f"create {path}, which the fence makes writable")
            raise wire.RequestError(reply["error"], reply["reason"]) from None
    return path
