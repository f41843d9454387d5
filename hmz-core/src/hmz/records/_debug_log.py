"""The debug log: everything logged under "hmz", with secrets redacted."""

import json
import logging
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from hmz._utils.text import strip_control_codes, without_credentials
from hmz.records._redaction import API_TOKEN, Redactor, inherited_secrets

_logger = logging.getLogger("hmz")

logging_run: ContextVar[str] = ContextVar("hmz_logging_run", default="")
"""The id of the run that the current task belongs to. It keeps concurrent runs' logs apart."""

_SECRET_NAME = r"(?:key|token|secret|passw(?:or)?d|credentials?|authorization|cookie)"
# A string's quotes have a backslash in front where its JSON is inside another JSON string.
_STRING = r'(?P<escape>\\{0,3})")(?:(?!(?P=escape)")(?:(?P=escape)\\)?.)+'
# A CLI has secrets that hmz does not know, such as its login. These find them by their context.
# Group 1 is kept.
_SECRET_IN_CONTEXT = tuple(
    re.compile(pattern, re.I)
    for pattern in (
        rf'({_SECRET_NAME}\\{{0,3}}"(?:\s?:|,\s?\\{{0,3}}"value\\{{0,3}}"\s?:)\s?{_STRING}',
        # The variables and headers of an MCP server, in a CLI's settings.
        r'((?:"env|headers)":\s?\{)[^{}]+',
        r"(bearer )[\w.~+/=-]{8,}",
        rf'({_SECRET_NAME}=)[^&\s"\\]+',
        # A local server whose random path is its password, as a `ModelEndpoint`'s may be.
        r"(//127\.0\.0\.1:\d+/)[0-9a-f]{32,}",
        f"(){API_TOKEN}",
    )
)


def debug_requested() -> bool:
    """Return True if `HMZ_DEBUG` turns the log on."""
    return os.environ.get("HMZ_DEBUG", "").strip().lower() not in ("", "0", "false", "no", "off")


@contextmanager
def log_to_file(
    path: Path,
    run: str,
    accounts: Mapping[str, Mapping[str, str]],
    on_error: Callable[[OSError], None],
    hide: Callable[[str], str] = str,
) -> Iterator[None]:
    """Append the log of one run to `path`, which only the user can read.

    `on_error` is called for the first write that fails. `hide` removes secrets that no account has.

    Raises:
        OSError: The file cannot be opened.
    """
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
    handler = _FileHandler(path, on_error)
    handler.addFilter(lambda _: logging_run.get() in ("", run))
    with _attached(handler, accounts, hide):
        yield


@contextmanager
def log_to_stderr() -> Iterator[None]:
    """Write the log to stderr, for a command that has no run to keep it with."""
    with _attached(logging.StreamHandler(sys.stderr), {}):
        yield


class _FileHandler(logging.FileHandler):
    """Reports one failed write. On a full disk, the default is a traceback for every line."""

    def __init__(self, path: Path, on_error: Callable[[OSError], None]) -> None:
        super().__init__(path, encoding="utf-8")
        self._on_error = on_error
        self._has_failed = False

    def handleError(self, record: logging.LogRecord) -> None:
        if not isinstance(error := sys.exception(), OSError):
            super().handleError(record)
        elif not self._has_failed:
            self._has_failed = True
            self._on_error(error)

    def close(self) -> None:
        with suppress(OSError):
            super().close()


class _RedactingFormatter(logging.Formatter):
    def __init__(
        self, accounts: Mapping[str, Mapping[str, str]], hide: Callable[[str], str] = str
    ) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")
        self._hide = hide
        known = {"$env": inherited_secrets(), **accounts}
        # The redactor knows a value's JSON form. Add that form, for JSON inside a JSON string.
        escaped = {
            f"{source} (escaped)": {name: json.dumps(value)[1:-1] for name, value in table.items()}
            for source, table in known.items()
        }
        self._redactor = Redactor(escaped | known)

    def format(self, record: logging.LogRecord) -> str:
        text = self._redactor.redact(self._hide(strip_control_codes(super().format(record))))
        for pattern in _SECRET_IN_CONTEXT:
            text = pattern.sub(r"\1[secret]", text)
        return without_credentials(text)


_handlers: set[logging.Handler] = set()
_level_and_propagate = (logging.NOTSET, True)


@contextmanager
def _attached(
    handler: logging.Handler,
    accounts: Mapping[str, Mapping[str, str]],
    hide: Callable[[str], str] = str,
) -> Iterator[None]:
    """Add a handler. Until the last one is removed, log everything, and to these handlers only."""
    global _level_and_propagate
    handler.setFormatter(_RedactingFormatter(accounts, hide))
    if not _handlers:
        _level_and_propagate = _logger.level, _logger.propagate
        _logger.setLevel(logging.DEBUG)
        # A flow's own `logging.basicConfig()` would otherwise print every line, unredacted.
        _logger.propagate = False
    _handlers.add(handler)
    _logger.addHandler(handler)
    try:
        yield
    finally:
        _logger.removeHandler(handler)
        _handlers.discard(handler)
        handler.close()
        if not _handlers:
            level, _logger.propagate = _level_and_propagate
            _logger.setLevel(level)
