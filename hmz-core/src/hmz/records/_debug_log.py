"""The debug log: everything logged under "hmz", with secrets redacted."""

import logging
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from hmz._utils.text import strip_control_codes, without_credentials
from hmz.records._redaction import Redactor

_logger = logging.getLogger("hmz")

logging_run: ContextVar[str] = ContextVar("hmz_logging_run", default="")
"""The id of the run that the current task belongs to. It keeps concurrent runs' logs apart."""

_SECRET_VARIABLE = re.compile(r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL|AUTH|COOKIE|HEADERS", re.I)
# A CLI has secrets that hmz does not know, such as its login. These find them by their context.
_SECRET_IN_CONTEXT = (
    # A JSON string field with a telling name, also where that JSON is inside a JSON string.
    re.compile(
        r"((?:api[_-]?key|access[_-]?key|private[_-]?key|token|secret|password|authorization"
        r'|cookie)\\{0,3}"\s?:\s?\\{0,3}")[^"\\]+',
        re.I,
    ),
    re.compile(r"(\bBearer )[\w.~+/=-]{8,}"),
    re.compile(r"([?&](?:api[_-]?key|key|token|access_token)=)[^&\s\"\\]+", re.I),
    # The API keys and login tokens of Anthropic, OpenAI and Moonshot, and JSON web tokens.
    re.compile(r"(\b|\\n)(?:sk-[\w-]{16,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"),
)


def debug_requested() -> bool:
    """Return True if `HMZ_DEBUG` turns the log on."""
    return os.environ.get("HMZ_DEBUG", "").strip().lower() not in ("", "0", "false", "no", "off")


@contextmanager
def log_to_file(path: Path, run: str, accounts: Mapping[str, Mapping[str, str]]) -> Iterator[None]:
    """Append the log of one run to `path`, which only the user can read.

    Raises:
        OSError: The file cannot be opened.
    """
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.touch(mode=0o600)
    handler = _FileHandler(path, encoding="utf-8")
    handler.addFilter(lambda _: logging_run.get() in ("", run))
    with _attached(handler, accounts):
        yield


@contextmanager
def log_to_stderr() -> Iterator[None]:
    """Write the log to stderr, for a command that has no run to keep it with."""
    with _attached(logging.StreamHandler(sys.stderr), {}):
        yield


class _FileHandler(logging.FileHandler):
    """Drops what cannot be written: on a full disk, a traceback for each line would help no one."""

    def handleError(self, record: logging.LogRecord) -> None:
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)

    def close(self) -> None:
        with suppress(OSError):
            super().close()


class _RedactingFormatter(logging.Formatter):
    def __init__(self, accounts: Mapping[str, Mapping[str, str]]) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")
        inherited = {
            name: value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)
        }
        self._redactor = Redactor({"$env": inherited, **accounts})

    def format(self, record: logging.LogRecord) -> str:
        text = without_credentials(self._redactor.redact(super().format(record)))
        for pattern in _SECRET_IN_CONTEXT:
            text = pattern.sub(r"\1[secret]", text)
        return strip_control_codes(text)


_handlers: set[logging.Handler] = set()
_level_and_propagate = (logging.NOTSET, True)


@contextmanager
def _attached(
    handler: logging.Handler, accounts: Mapping[str, Mapping[str, str]]
) -> Iterator[None]:
    """Add a handler. Until the last one is removed, log everything, and to these handlers only."""
    global _level_and_propagate
    handler.setFormatter(_RedactingFormatter(accounts))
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
