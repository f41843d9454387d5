"""Holds an allocation for hmz, and gives it up when its stdin closes or hmz dies.

    python _holder.py HMZ_PID SALLOC_OPTION...

It is a script, in a process of its own, so that it is still there after hmz has been killed.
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
    # Should this process be killed too, cat ends and salloc releases the job by itself.
    command = ["salloc", *options, "/bin/sh", "-c", f"echo {GRANTED} $SLURM_JOB_ID; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.STDOUT) as salloc:
        # A flow's own fork would keep stdin open after hmz has died.
        while salloc.poll() is None and os.getppid() == parent:
            if select.select([sys.stdin], [], [], _TICK_SECONDS)[0]:
                break
        # A hang-up has salloc release its job, but is lost if it does not know the job's id yet.
        for _ in range(_RELEASE_SECONDS):
            salloc.send_signal(signal.SIGHUP)
            with suppress(subprocess.TimeoutExpired):
                salloc.communicate(timeout=1)
                return
        salloc.kill()


if __name__ == "__main__":
    hold(int(sys.argv[1]), sys.argv[2:])
