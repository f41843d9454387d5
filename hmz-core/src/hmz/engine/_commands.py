"""What hmz says of a command that a flow ran."""

import shlex
from collections.abc import Sequence

from hmz.flows import EnvCommandFailed

_LINES_IN_MESSAGE = 10


def command_line(command: Sequence[str] | str) -> str:
    return command if isinstance(command, str) else shlex.join(command)


def command_failed(
    command: Sequence[str] | str, status: int, stdout: str, stderr: str
) -> EnvCommandFailed:
    """Return the error for `exec(check=True)`. Its message ends with the last lines of output."""
    # Keep whole lines: a secret cut in half would not be redacted.
    lines = (stderr.strip() or stdout.strip()).rsplit("\n", _LINES_IN_MESSAGE)[-_LINES_IN_MESSAGE:]
    message = f"`{command_line(command)}` exited with status {status}"
    return EnvCommandFailed(
        ": ".join(filter(None, (message, "\n".join(line for line in lines if len(line) < 2000)))),
        status=status,
        stdout=stdout,
        stderr=stderr,
    )
