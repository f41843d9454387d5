"""Reporting the commands that flows run: their events, and the error of `check=True`."""

import itertools
import time
from collections.abc import Awaitable, Callable, Sequence

from hmz._utils.text import command_line
from hmz.engine._outcomes import describe
from hmz.flows import EnvCommandFailed
from hmz.plugins import Completed, events

_LINES_IN_MESSAGE = 10
_LONGEST_LINE_IN_MESSAGE = 2000
# Far more than an event keeps, because that is cut only after secrets are redacted.
_TAIL_BYTES = 32 * 1024


class CommandLog:
    """Numbers a run's commands, and emits their events."""

    def __init__(self, emit: Callable[[events.Event], None]) -> None:
        self._emit = emit
        self._ids = itertools.count(1)

    async def run(
        self, running: Awaitable[Completed], command: Sequence[str] | str, call: int, workdir: str
    ) -> Completed:
        """Await `running`, which runs `command`, between its two events."""
        id, began = next(self._ids), time.monotonic()
        line = command_line(command)
        self._emit(events.CommandStarted(call=call, id=id, command=line, workdir=workdir))
        ended = events.CommandEnded(call=call, id=id)
        try:
            done = await running
            ended.status = done.status
            ended.stdout, ended.stderr = (
                data[-_TAIL_BYTES:].decode(errors="replace") for data in (done.stdout, done.stderr)
            )
            return done
        except BaseException as error:
            ended.error = describe(error)
            raise
        finally:
            ended.at, ended.duration = time.time(), time.monotonic() - began
            self._emit(ended)


def command_failed(
    command: Sequence[str] | str, status: int, stdout: str, stderr: str
) -> EnvCommandFailed:
    """Return the error for `exec(check=True)`. Its message ends with the last lines of output."""
    # Keep whole lines or none: a secret cut in half would not be redacted.
    lines = (stderr.strip() or stdout.strip()).rsplit("\n", _LINES_IN_MESSAGE)[-_LINES_IN_MESSAGE:]
    output = "\n".join(line for line in lines if len(line) <= _LONGEST_LINE_IN_MESSAGE)
    problem = f"`{command_line(command)}` exited with status {status}"
    message = f"{problem}: {output}" if output else problem
    return EnvCommandFailed(message, status=status, stdout=stdout, stderr=stderr)
