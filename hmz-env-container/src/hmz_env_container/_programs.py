"""Finds this machine's agent CLIs, and what a container must mount in order to run them."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from hmz_env_container._mounts import Mount

LINKS = "/hmz/bin"
"""The container's folder of links to them. It is last on PATH, so the image's own programs win."""
_RELOCATED = "/hmz/host"
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64")
# Any image has its own.
_SHELLS = ("sh", "bash")


def link_programs(names: Iterable[str], links: Path) -> list[Mount]:
    """Fill the folder `links` for those of `names` that are here, and return the mounts."""
    shutil.rmtree(links, ignore_errors=True)
    links.mkdir(parents=True)
    mounts = [Mount(str(links), LINKS)]
    pending = list(names) if sys.platform == "linux" else []
    for name in pending:
        found = shutil.which(name)
        if found is None or name in _SHELLS or os.path.lexists(links / Path(name).name):
            continue
        program = Path(found).resolve()
        (links / Path(name).name).symlink_to(_inside(program))
        paths = [_installation(program)]
        match _shebang(program):
            case [env, *words] if env.endswith("/env"):
                pending += [word for word in words if not word.startswith("-")][:1]
            case [interpreter, *_]:
                paths += _virtual_environment(Path(interpreter))
        mounts += [Mount(str(path), _inside(path)) for path in paths]
    return mounts


def _installation(program: Path) -> Path:
    # Use the outermost node_modules, because npm hoists dependencies out of a package.
    packages = [folder for folder in program.parents if folder.name == "node_modules"]
    return packages[-1] if packages else program


def _shebang(program: Path) -> list[str]:
    with program.open("rb") as file:
        line = file.readline(512)
    return os.fsdecode(line[2:]).split() if line.startswith(b"#!") else []


def _virtual_environment(python: Path) -> Iterator[Path]:
    """Yield the virtual environment of `python`, if it has one, and the Python under it."""
    if (python.parent.parent / "pyvenv.cfg").is_file():
        yield python.parent.parent
        prefix = python.resolve().parent.parent
        # Only the code: the prefix may be ~/.local.
        if not _is_system(prefix):
            yield from (one for one in (prefix / "bin", prefix / "lib") if one.is_dir())


def _is_system(path: Path) -> bool:
    return path == Path("/") or any(map(path.is_relative_to, _SYSTEM))


def _inside(path: Path) -> str:
    """Return where `path` is mounted: in its own place, unless it would hide the image's files."""
    return f"{_RELOCATED}{path}" if _is_system(path) else str(path)
