"""Removes a container if hmz dies. A byte on stdin means that hmz has removed it itself.

    python _guard.py HMZ_PID COMMAND...

A container ends when its stdin closes. This is for one that is frozen, or has not yet started.
"""

import os
import select
import subprocess
import sys
import time
from contextlib import suppress

_TICK_SECONDS = 0.2
_COMMAND_SECONDS = 60
# Longer than the relay lets a client live, which may still be creating the container.
_CLIENT_SECONDS = 7


def guard(parent: int, remove: list[str]) -> None:
    # Check the parent too: a fork made by a flow keeps stdin open after hmz dies.
    while os.getppid() == parent and not select.select([0], [], [], _TICK_SECONDS)[0]:
        pass
    if select.select([0], [], [], 0)[0] and os.read(0, 1):
        return
    for wait in (0, _CLIENT_SECONDS):
        time.sleep(wait)
        with suppress(subprocess.TimeoutExpired):
            subprocess.run(remove, stdin=subprocess.DEVNULL, timeout=_COMMAND_SECONDS)


if __name__ == "__main__":
    guard(int(sys.argv[1]), sys.argv[2:])
