"""Exiting a process in which a flow has run."""

import os
import threading

_TIMEOUT_SECONDS = 2


def exit_soon(status: int) -> None:
    """Set a deadline for the exit. Python would wait for any thread that a flow left running."""
    deadline = threading.Timer(_TIMEOUT_SECONDS, os._exit, [status])
    deadline.daemon = True
    deadline.start()
