"""Builds the arguments and input that make a bare Python run a supervisor module."""

from functools import cache
from pathlib import Path

from hmz_env_local._supervisor import wire


def python_arguments(title: str) -> tuple[str, ...]:
    """Return arguments that make Python run the first line of stdin. `title` shows in `ps`."""
    bootstrap = "import sys;exec(eval(sys.stdin.buffer.readline() or repr(str())))"
    return ("-I", "-S", "-X", "utf8", "-c", bootstrap, title)


def bootstrap_line(module: str, *arguments: object) -> bytes:
    """Return a line of source that calls `module.serve(*arguments)`."""
    source = f"{_loader()}\nboot(SOURCES, {module!r}, *{arguments!r})"
    return f"{source!a}\n".encode()


@cache
def _loader() -> str:
    """Return source that defines `boot` and `SOURCES`, the text of the other modules."""
    sources = {
        file.stem: file.read_text("utf-8") for file in Path(wire.__file__).parent.glob("*.py")
    }
    return f"{sources.pop('boot')}\nSOURCES = {sources!r}"
