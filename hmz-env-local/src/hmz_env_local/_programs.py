"""How a bare Python is made to run one of the supervisor's modules."""

from functools import cache
from pathlib import Path

from hmz_env_local._supervisor import wire


def python_arguments(title: str) -> tuple[str, ...]:
    """They have Python run the first line of its stdin. `title` is for people who run `ps`."""
    bootstrap = "import sys;exec(eval(sys.stdin.buffer.readline() or repr(str())))"
    return ("-I", "-S", "-X", "utf8", "-c", bootstrap, title)


def program(module: str, *arguments: object) -> bytes:
    """The line that calls `serve` in `module`."""
    source = f"{_loader()}\nboot(SOURCES, {module!r}, *{arguments!r})"
    return f"{source!a}\n".encode()


@cache
def _loader() -> str:
    """Source that defines `boot`, and the `SOURCES` of the supervisor's other modules."""
    sources = {
        file.stem: file.read_text("utf-8") for file in Path(wire.__file__).parent.glob("*.py")
    }
    return f"{sources.pop('boot')}\nSOURCES = {sources!r}"
