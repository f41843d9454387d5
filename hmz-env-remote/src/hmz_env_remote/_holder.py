"""Holds an allocation for hmz, and gives it up when its stdin closes or hmz dies.

    python _holder.py HMZ_PID SALLOC_OPTION...

It is a script, in a process of its own, so that it is still there after hmz has been killed.
"""

import os
import select
import signal
import subprocess
import sys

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
        # salloc takes a hang-up, whether queued or running, as the order to release its job.
        salloc.send_signal(signal.SIGHUP)
        try:
            salloc.communicate(timeout=_RELEASE_SECONDS)
        except subprocess.TimeoutExpired:
            salloc.kill()


if __name__ == "__main__":
    hold(int(sys.argv[1]), sys.argv[2:])
