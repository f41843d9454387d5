"""Moves tools' caches out of the read-only home folder, into a folder kept for the project."""

from __future__ import annotations

import os
from contextlib import suppress

from .folders import user_cache
from .paths import is_within, path_and_parents, read_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping

# Each variable, and the folder in the home that its tool uses without it. "" means one in the
# user's cache folder, or that it depends on the system.
_CACHES = {
    "XDG_CACHE_HOME": "",
    "PIP_CACHE_DIR": "",
    "UV_CACHE_DIR": "",
    "UV_TOOL_DIR": ".local/share/uv/tools",
    "POETRY_CACHE_DIR": "",
    "PRE_COMMIT_HOME": "",
    "npm_config_cache": ".npm",
    "YARN_CACHE_FOLDER": "",
    "YARN_GLOBAL_FOLDER": ".yarn/berry",
    # pnpm's store is in here.
    "PNPM_HOME": "",
    "BUN_INSTALL_CACHE_DIR": ".bun/install/cache",
    "CARGO_HOME": ".cargo",
    "GOCACHE": "",
    "GOMODCACHE": "go/pkg/mod",
    # Go keeps its checksum database's state here, outside GOMODCACHE.
    "GOPATH": "go",
    "CCACHE_DIR": "",
}
# These live under XDG_CACHE_HOME but are installed by hand, so the moved cache links to them.
_INSTALLED_IN_CACHE = ("ms-playwright", "Cypress", "huggingface")
_CARGO_SETTINGS = ("config", "config.toml")
_CARGO_LOGINS = ("credentials", "credentials.toml")
# The file names its store last, after every package.
_PNPM_STATE_BYTES = 16 << 20


def project_name(path: str) -> str:
    """Return a folder name for the project whose workdir or git folder is `path`."""
    label = os.path.basename(path[: -len("/.git")] if path.endswith("/.git") else path)
    # Some tools cannot run from a path with spaces.
    plain = "".join(letter for letter in label if letter.isascii() and letter.isalnum())
    return f"{plain[:20]}-{_sha256(path).hex()[:16]}"


def poetry_environments(variables: Mapping[str, str], home: str, workdir: str) -> list[str]:
    """Return the virtual environments that the user's Poetry has made for `workdir`."""
    cache = variables.get("POETRY_CACHE_DIR") or f"{user_cache(variables, home)}/pypoetry"
    folder = os.path.join(cache, "virtualenvs")
    if not os.access(folder, os.R_OK):
        return []
    import base64

    mark = f"-{base64.urlsafe_b64encode(_sha256(workdir)).decode()[:8]}-py"
    return [os.path.join(folder, name) for name in os.listdir(folder) if mark in name]


def move(
    folder: str,
    variables: Mapping[str, str],
    home: str,
    workdir: str,
    is_writable: Callable[[str], bool],
) -> dict[str, str]:
    """Return the variables that move each cache into `folder`, unless it is writable already."""
    usual = {
        name: variables.get(name) or (default and os.path.join(home, default))
        for name, default in _CACHES.items()
    }
    moved = {
        name: os.path.join(folder, name.lower())
        for name, path in usual.items()
        if not (path and is_writable(path))
    }
    if "npm_config_cache" in moved and "NPM_CONFIG_CACHE" in variables:
        moved["NPM_CONFIG_CACHE"] = moved["npm_config_cache"]
    if _uses_another_pnpm_store(workdir, folder):
        moved.pop("PNPM_HOME", None)
    if "GOPATH" in moved:
        moved["GOPATH"] += f":{usual['GOPATH']}"
    if "XDG_CACHE_HOME" in moved:
        cache = usual["XDG_CACHE_HOME"] or os.path.join(home, ".cache")
        _link_into(moved["XDG_CACHE_HOME"], _existing(cache, _INSTALLED_IN_CACHE))
    if "POETRY_CACHE_DIR" in moved:
        environments = poetry_environments(variables, home, workdir)
        _link_into(f"{moved['POETRY_CACHE_DIR']}/virtualenvs", environments)
    if "CARGO_HOME" in moved:
        moved["CARGO_HOME"] = _cargo_home(moved["CARGO_HOME"], usual["CARGO_HOME"], workdir)
    return moved


def _cargo_home(moved: str, usual: str, workdir: str) -> str:
    """Return a home for Cargo in which the user's settings and registry logins still apply."""
    above, name = os.path.split(os.path.realpath(usual))
    # Cargo also reads the .cargo folders above the workdir. Settings that it read twice would have
    # their lists doubled, so that case needs a home without them.
    is_found_anyway = name == ".cargo" and is_within(workdir, above)
    settings = [] if is_found_anyway else _existing(usual, _CARGO_SETTINGS)
    if settings:
        moved += "_with_settings"
    _link_into(moved, [*settings, *_existing(usual, _CARGO_LOGINS)])
    return moved


def _uses_another_pnpm_store(workdir: str, folder: str) -> bool:
    """Return True if pnpm has installed here from a store outside `folder`.

    With any other store, pnpm would want to delete that `node_modules`.
    """
    files = (f"{one}/node_modules/.modules.yaml" for one in path_and_parents(workdir))
    state = read_text(next(filter(os.path.isfile, files), ""), _PNPM_STATE_BYTES)
    return bool(state) and folder not in state


def _existing(folder: str, names: Iterable[str]) -> list[str]:
    return [path for path in (os.path.join(folder, name) for name in names) if os.path.exists(path)]


def _link_into(folder: str, targets: Iterable[str]) -> None:
    """Link each target into `folder`, and remove the links there whose target has gone."""
    # This runs outside the fence, and a fenced process could have made the folder a symlink.
    if os.path.realpath(folder) != folder:
        return
    with suppress(OSError):
        for entry in list(os.scandir(folder)):
            if entry.is_symlink() and not os.path.exists(entry):
                os.unlink(entry)
    for target in targets:
        with suppress(OSError):
            os.makedirs(folder, exist_ok=True)
            os.symlink(target, os.path.join(folder, os.path.basename(target)))


def _sha256(path: str) -> bytes:
    import hashlib

    return hashlib.sha256(os.fsencode(path)).digest()
