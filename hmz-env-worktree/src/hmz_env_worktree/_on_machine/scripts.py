"""Reads and writes the small programs in a `bin` folder."""

from __future__ import annotations

import os
import re
import shlex

# Installers use the second form when the interpreter's path is long or has a space.
_PYTHON_SCRIPT = re.compile(
    rb"""#!(?:/bin/sh\n'''exec' ["']?)?(/[^\n"']*/(?:python|pypy)[\d.]*t?)["'\s]"""
)
_DEVELOP_SCRIPT = re.compile(rb"# EASY-INSTALL-DEV-SCRIPT.*?^__file__ = '([^\n]*)'", re.M | re.S)
_LAUNCHER = """\
#!/bin/sh
'''exec' {python} "$0" "$@"
' '''
import runpy
runpy.run_path({script!a}, run_name="__main__")
"""


def interpreter_of(script: str) -> str | None:
    """Return the Python that `script` names by its path, or None if it is another program."""
    found = _PYTHON_SCRIPT.match(_head(script))
    return os.fsdecode(found[1]) if found else None


def source_of(script: str) -> str:
    """Return the file that a script from `setup.py develop` stands for, or else `script`."""
    found = _DEVELOP_SCRIPT.search(_head(script))
    return os.fsdecode(found[1]) if found else script


def write_python_launcher(path: str, python: str, script: str) -> None:
    """Write a program that runs `script` with `python`, whatever its first line says."""
    _write_program(path, _LAUNCHER.format(python=shlex.quote(python), script=script))


def write_launcher(path: str, program: str) -> None:
    """Write a program that runs `program`. Unlike a symlink, it stays on PATH if that is gone."""
    _write_program(path, f'#!/bin/sh\nexec {shlex.quote(program)} "$@"\n')


def entries(folder: str) -> list[os.DirEntry[str]]:
    """Return what `folder` contains, or nothing if it cannot be listed."""
    try:
        return sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        return []


def _head(path: str) -> bytes:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return b""
    with open(path, "rb") as file:
        return file.read(2048)


def _write_program(path: str, text: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        file.write(os.fsencode(text))
    os.chmod(path, 0o755)
