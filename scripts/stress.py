"""Run pytest repeatedly on a busy machine. Other arguments go to pytest.

Successive rounds inherit default, ignored and blocked signals, as under a terminal, under nohup or
`&`, and under some CI runners. Exits 1 if any round failed.
"""

import argparse
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from itertools import cycle, islice

SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
# It watches its parent, so that it also ends when this script is killed.
BUSY_LOOP = f"import os\nwhile os.getppid() == {os.getpid()}: pass"


def ignore_signals() -> None:
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def block_signals() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)


MODES = {"ignored": ignore_signals, "blocked": block_signals, "default": None}


def main() -> int:
    parser = argparse.ArgumentParser("scripts/stress", description=__doc__, allow_abbrev=False)
    parser.add_argument("--rounds", type=int, default=6, help="default: 6")
    parser.add_argument(
        "--load", type=int, default=2 * (os.cpu_count() or 1), help="busy loops; default: 2 a core"
    )
    options, arguments = parser.parse_known_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    failed = 0
    with ExitStack() as stack:
        for _ in range(options.load):
            busy = stack.enter_context(subprocess.Popen([sys.executable, "-c", BUSY_LOOP]))
            stack.callback(busy.kill)
        for number, mode in enumerate(islice(cycle(MODES), options.rounds), 1):
            print(f"Round {number} of {options.rounds}, with {mode} signals", flush=True)
            pytest = [sys.executable, "-m", "pytest", "--quiet", *arguments]
            with subprocess.Popen(pytest, preexec_fn=MODES[mode]) as process:
                try:
                    failed += process.wait() != 0
                except KeyboardInterrupt:
                    # In this round pytest may be ignoring Ctrl-C.
                    process.kill()
                    return 130
    print(f"{failed} of {options.rounds} rounds failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
