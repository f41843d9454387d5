"""Putting a CLI's failure into hmz's words."""

import asyncio
from contextlib import suppress

from hmz._utils.text import strip_control_codes, without_credentials
from hmz.flows.errors import HarnessError, HarnessKilled, HarnessMissing
from hmz.plugins._processes import Process

_EXIT_SECONDS = 1.0
# From here up, a status is a launcher's report of the signal that ended its child.
_SIGNALLED = 128


def one_line(words: object) -> str:
    """What a CLI said of a failure, fit to show and to store. It may quote a provider's URL."""
    return " ".join(without_credentials(strip_control_codes(str(words))).split())


async def failure_to_start(process: Process, ending: HarnessKilled) -> HarnessError:
    """The error for a CLI that ended before its first answer.

    An exit of its own accord would only happen again, so that is `HarnessMissing`. After a signal
    it stays `ending`, and the turn is retried.
    """
    with suppress(TimeoutError):
        async with asyncio.timeout(_EXIT_SECONDS):
            if 0 <= await process.wait() < _SIGNALLED:
                return HarnessMissing(str(ending))
    return ending
