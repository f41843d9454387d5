"""Write a template's files, replacing `%{key}` in their paths and their text."""

import os
import re
from collections.abc import Collection
from pathlib import Path
from string import Template

from importlib_metadata import version

from hmz.flows import InputError

_TEMPLATES = Path(__file__).with_name("templates")
_NAME = re.compile(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*")
_MAX_NAME_LENGTH = 32


class _Template(Template):
    delimiter = "%"


def check_name(kind: str, name: str) -> None:
    if not _NAME.fullmatch(name) or len(name) > _MAX_NAME_LENGTH:
        raise InputError(
            f"{name!r} is not a valid {kind} name: use up to {_MAX_NAME_LENGTH} lowercase "
            "letters and digits, starting with a letter, with - or _ between words"
        )


def write(
    kind: str,
    name: str,
    *,
    must_not_exist: list[Path],
    may_exist: Collection[Path] = (),
    template: str | None = None,
) -> list[Path]:
    """Write `template`, by default that of `kind`, into the working folder. Return the paths.

    A file in `may_exist` is written only if it is missing.

    Raises:
        InputError: One of its files or of `must_not_exist` exists, or a file cannot be written.
    """
    words = name.replace("-", "_")
    values = {
        "name": name,
        "words": words,
        "WORDS": words.upper(),
        "distribution": distribution(kind, name),
        "package": f"hmz_{kind}_{words}",
        "core_range": _compatible_range(version("hmz-core")),
    }

    def fill(text: str) -> str:
        return _Template(text).substitute(values)

    root = _TEMPLATES / (template or kind)
    files = {
        Path(fill(str(path.relative_to(root).with_suffix("")))): fill(path.read_text("utf-8"))
        for path in sorted(root.rglob("*.in"))
    }
    for path in filter(os.path.lexists, may_exist):
        del files[path]
    new_folders = [folder for path in files for folder in path.parents if not folder.is_dir()]
    for path in (*must_not_exist, *new_folders, *files):
        if os.path.lexists(path):
            raise InputError(f"{path} exists: move it away, or choose another name")
    try:
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
    except OSError as error:
        raise InputError(f"{error.filename} cannot be written: {error.strerror}") from None
    return list(files)


def _compatible_range(installed: str) -> str:
    """Return the specifier for all releases of the same minor version, such as `>=0.1,<0.2`."""
    major, minor = installed.split(".")[:2]
    return f">={major}.{minor},<{major}.{int(minor) + 1}"


def distribution(kind: str, name: str) -> str:
    return f"hmz-{kind}-{name.replace('_', '-')}"
