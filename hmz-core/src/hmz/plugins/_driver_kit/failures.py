"""Translating a CLI's failures into hmz's errors."""

import asyncio
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from hmz._utils.text import strip_control_codes, without_credentials
from hmz.flows.errors import (
    HarnessDropped,
    HarnessError,
    HarnessKilled,
    HarnessMissing,
    HarnessRefused,
    HarnessThrottled,
    HarnessUnrecoverable,
    ModelUnavailable,
    UnsupportedOperation,
)
from hmz.plugins._processes import Process

_EXIT_SECONDS = 1.0
# A launcher script whose child was killed by signal N exits with 128 + N.
_FIRST_SIGNAL_STATUS = 128
_ERROR_BY_STATUS: dict[int | None, type[HarnessError]] = {
    None: HarnessDropped,
    401: HarnessRefused,
    402: HarnessRefused,
    403: HarnessRefused,
    404: ModelUnavailable,
    408: HarnessDropped,
    429: HarnessThrottled,
}
# In the words of Kimi's and ChatGPT's subscriptions, which other CLIs can also sign in to.
_PLAN_ERROR_BY_TEXT: dict[str, type[HarnessError]] = {
    r"(reached|hit) your .{0,20}(usage|request) limit|usage limit has been": HarnessThrottled,
    r"subscription does not have access to|plan supports only": ModelUnavailable,
    r"model is not supported when using": ModelUnavailable,
}


def one_line(words: object) -> str:
    """Return a CLI's error text as one line, without control codes or credentials in URLs."""
    return " ".join(without_credentials(strip_control_codes(str(words))).split())


def failure_for_status(status: int | None, message: str) -> HarnessError:
    """Return the error for a provider's HTTP status. Its class decides whether hmz retries.

    Args:
        status: The HTTP status, or None if the connection broke before there was one.
        message: The error's message.
    """
    default = HarnessDropped if status and status >= 500 else HarnessUnrecoverable
    return _ERROR_BY_STATUS.get(status, default)(message)


def failure_for_plan(message: str) -> HarnessError | None:
    """Return the error if a provider's message reports a plan's usage limit or missing model.

    Try it before `failure_for_status`: these can have the status of a bad login or a bad request.
    """
    kinds = (kind for text, kind in _PLAN_ERROR_BY_TEXT.items() if re.search(text, message))
    return next((kind(message) for kind in kinds), None)


async def failure_to_start(process: Process, ending: HarnessKilled) -> HarnessError:
    """Return the error for a CLI that ended before it sent anything.

    A CLI that exited by itself would do so again, so that gives `HarnessMissing`, which is not
    retried. One that a signal killed gives `ending`, which is.

    Args:
        process: The CLI's process.
        ending: The failure that `JsonLines` or `JsonRpc` reported for it.
    """
    with suppress(TimeoutError):
        async with asyncio.timeout(_EXIT_SECONDS):
            if 0 <= await process.wait() < _FIRST_SIGNAL_STATUS:
                return HarnessMissing(str(ending))
    return ending


@contextmanager
def suppress_and_log(
    logger: logging.Logger, action: str, *kinds: type[Exception]
) -> Iterator[None]:
    """Suppress exceptions like `contextlib.suppress`, and log each one at DEBUG.

    Args:
        logger: Where to log it.
        action: What the block does, as in "`action` failed".
        kinds: The exception classes to suppress.
    """
    try:
        yield
    except kinds as error:
        logger.debug("%s failed: %s: %s", action, type(error).__name__, error)


def failure_for_mcp_server(cli: str, server: str, reason: object = None) -> HarnessError:
    """Return the error for a turn that would lack a server of `SessionSetup.mcp_servers`."""
    problem = (
        f"{cli} has no connection to the MCP server {server!r}, so the role's tools are missing"
    )
    return HarnessUnrecoverable(f"{problem}: {one_line(reason)}" if reason else problem)


def failure_for_images(cli: str, model: str, hint: str = "") -> HarnessError:
    """Return the error for a prompt whose images the CLI would not send to `model`."""
    advice = f"choose a model that does{f', or {hint}' if hint else ''}"
    return UnsupportedOperation(
        f"{cli} would drop the images, since it does not know that {model} takes any: {advice}"
    )
