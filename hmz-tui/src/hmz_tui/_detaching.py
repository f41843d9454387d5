"""What the prompt's process does once its run has been detached."""

import concurrent.futures
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from hmz.plugins import strip_control_codes
from hmz_tui._controller import RunController
from hmz_tui._foreground import ForegroundParent
from hmz_tui._run_thread import RunThread

_POLL_SECONDS = 0.25


def continue_detached(
    controller: RunController, running: RunThread, parent: ForegroundParent
) -> NoReturn:
    """Release the terminal, and exit when the run has ended."""
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: signals.append(number))
    _redirect(controller.hmz.runs.output_path(running.run.id))
    parent.release()
    # A run that gave up on a blocked flow has a status, although its thread never returns.
    while not (signals or running.run.status or running.ended.done()):
        concurrent.futures.wait([running.ended], _POLL_SECONDS)
    has_ended = controller.shut_down()
    for notice in running.run.late_notices:
        print(strip_control_codes(notice), file=sys.stderr, flush=True)
    # Each machine's supervisor, and the orphan killer, end what is left.
    os._exit(0 if has_ended else 1)


def _redirect(output: Path) -> None:
    devnull = os.open(os.devnull, os.O_RDWR)
    try:
        file = os.open(output, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    except OSError:
        file = devnull
    for stream, target in enumerate((devnull, file, file)):
        os.dup2(target, stream)
