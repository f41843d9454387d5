"""Writing a template's files. In their paths and text, `%{key}` is filled in."""

import os
import re
from pathlib import Path
from string import Template

import importlib_metadata

from hmz.flows import InputError

_TEMPLATES = Path(__file__).with_name("templates")
_NAME = re.compile(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*")
_LONGEST_NAME = 32


class _Template(Template):
    delimiter = "%"


def check_name(kind: str, name: str) -> None:
    if not _NAME.fullmatch(name) or len(name) > _LONGEST_NAME:
        raise InputError(
            f"{name!r} cannot name a {kind}: use up to {_LONGEST_NAME} small letters and digits, "
            "starting with a letter, with - or _ between words"
        )


def write(kind: str, name: str, *, unless: list[Path]) -> list[Path]:
    """Write into the working folder, unless one of the files or of those paths exists."""
    words = name.replace("-", "_")
    values = {
        "name": name,
        "words": words,
        "WORDS": words.upper(),
        "distribution": distribution(kind, name),
        "package": f"hmz_{kind}_{words}",
        "version": importlib_metadata.version("hmz-testkit"),
    }

    def fill(text: str) -> str:
        return _Template(text).substitute(values)

    root = _TEMPLATES / kind
    files = {
        Path(fill(str(path.relative_to(root).with_suffix("")))): fill(path.read_text("utf-8"))
        for path in sorted(root.rglob("*.in"))
    }
    in_the_way = [folder for path in files for folder in path.parents if not folder.is_dir()]
    for path in (*unless, *in_the_way, *files):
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


def distribution(kind: str, name: str) -> str:
    return f"hmz-{kind}-{name.replace('_', '-')}"
