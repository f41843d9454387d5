"""Holds a Slurm allocation for hmz, and releases it when told to on stdin or when hmz dies.

    python _allocation_guard.py HMZ_PID SALLOC_OPTION...

It runs as a separate process, so that it can release the job after hmz has been killed.
"""

import os
import select
import signal
import subprocess
import sys
from contextlib import suppress

GRANTED = "hmz-granted"

_TICK_SECONDS = 0.2
_RELEASE_SECONDS = 60


def hold(parent: int, options: list[str]) -> None:
    # If this process is killed too, cat exits and salloc releases the job itself.
    command = ["salloc", *options, "/bin/sh", "-c", f"echo {GRANTED} $SLURM_JOB_ID; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.STDOUT) as salloc:
        # Check the parent too: a fork made by a flow keeps stdin open after hmz dies.
        while salloc.poll() is None and os.getppid() == parent:
            if select.select([sys.stdin], [], [], _TICK_SECONDS)[0]:
                break
        # SIGHUP makes salloc release the job. Repeat it, because salloc ignores it until it knows
        # the job's id.
        for _ in range(_RELEASE_SECONDS):
            salloc.send_signal(signal.SIGHUP)
            with suppress(subprocess.TimeoutExpired):
                salloc.communicate(timeout=1)
                return
        salloc.kill()


if __name__ == "__main__":
    hold(int(sys.argv[1]), sys.argv[2:])
