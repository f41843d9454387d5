"""The process of a detached run. `_detached` describes how it talks to its starter."""

import json
import os
import pickle
import socket
import sys
import threading
from contextlib import suppress
from typing import Any, cast

from hmz._utils.exiting import exit_soon
from hmz.flows import FlowException
from hmz.plugins import events, mark_process, strip_control_codes
from hmz.runs import Run
from hmz.sdk._detached import Job
from hmz.sdk._hmz import Hmz
from hmz.sdk.display import error_message, flow_traceback


class _Starter:
    """The socket to the starter, moved off stdin so that no child inherits it."""

    def __init__(self) -> None:
        self._socket = socket.socket(fileno=os.dup(0))
        _redirect(os.devnull, os.O_RDWR, 0, 1, 2)

    def read_job(self) -> Job:
        with self._socket.makefile("rb") as file:
            return cast(Job, pickle.load(file))

    def reply(self, **fields: Any) -> None:
        """Send the reply. After the first, this does nothing."""
        with suppress(OSError):
            self._socket.sendall(json.dumps(fields).encode() + b"\n")
            self._socket.shutdown(socket.SHUT_WR)

    def stop_unless_confirmed(self, run: Run) -> None:
        with suppress(ConnectionError):
            if self._socket.recv(1):
                return
        run.stop()


def _redirect(path: str | os.PathLike[str], flags: int, *streams: int) -> None:
    descriptor = os.open(path, flags, 0o600)
    for stream in streams:
        os.dup2(descriptor, stream)
    os.close(descriptor)


def _run(job: Job, starter: _Starter) -> Run:
    hmz, notices = Hmz(job.folder), []

    def reply_once_begun(event: events.Event) -> None:
        if isinstance(event, events.Notice):
            notices.append(event.text)
        elif isinstance(event, events.CallStarted) and event.parent is None:
            with suppress(OSError):
                flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
                _redirect(hmz.runs.output_path(event.run), flags, 1, 2)
            starter.reply(id=event.run, notices=notices)

    if resumed := job.arguments.get("run"):
        # Keep the flow's relative paths valid. If the folder is gone, the run reports that.
        with suppress(OSError):
            os.chdir(hmz.runs.get(resumed).folder)
    make_run = hmz.run if job.method == "run" else hmz.resume
    run = make_run(**job.arguments, observers=[reply_once_begun], echo_prints=False, chdir=True)
    run.detach()
    threading.Thread(target=starter.stop_unless_confirmed, args=[run], daemon=True).start()
    with suppress(BaseException):  # It is `run.error`, and in the record.
        run.run()
    return run


def main() -> None:
    # Leave the starter no child to reap. And only a session's leader can acquire a terminal.
    if os.fork():
        os._exit(0)
    mark_process()
    starter = _Starter()
    try:
        run = _run(starter.read_job(), starter)
    except FlowException as error:
        starter.reply(error=str(error))
    else:
        for notice in run.late_notices:
            print(strip_control_codes(notice), file=sys.stderr)
        if run.error is not None:
            starter.reply(error=error_message(run) or flow_traceback(run.error))
    exit_soon(0)


if __name__ == "__main__":
    main()
