"""The subreaper: the parent of one program, which also adopts that program's orphans.

Its descendants are therefore exactly the processes that the program started. It runs until none is
left, and stops them on request or when the supervisor dies.
"""

from __future__ import annotations

import os
import signal
import time

from . import launch, process_tree, wire
from .loop import CHUNK_BYTES, STOP_SIGNALS, Loop, write_all

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .folders import RunFolders

GRACE_SECONDS = 1.0
"""Seconds between SIGTERM and SIGKILL when the supervisor shuts down."""
_POLL_SECONDS = 5.0


class Subreaper:
    def __init__(
        self,
        request: wire.Message,
        folders: RunFolders,
        stdin: int,
        stdout: int,
        stderr: int,
        commands: int,
        reports: int,
    ) -> None:
        self._request = request
        self._folders = folders
        self._streams = (stdin, stdout, stderr)
        self._commands = commands
        self._reports = reports
        self._decoder = wire.Decoder()
        self._program: int | None = None
        self._session = 0
        self._marker: str | None = None
        self._deadline: float | None = None

    def run(self) -> None:
        # Leave the supervisor's process group, so that one signal cannot kill both.
        os.setsid()
        if not process_tree.adopt_orphans():
            self._marker = f"HMZ_SUBREAPER_{os.urandom(8).hex()}"
            self._request["variables"][self._marker] = "1"
        self._loop = Loop()
        self._loop.on_signals({signal.SIGCHLD, *STOP_SIGNALS}, self._on_signal)
        self._loop.watch(self._commands, self._on_command)
        try:
            self._session = self._program = launch.spawn(
                self._request, self._folders, self._streams
            )
        except Exception as error:
            self._report(wire.error_reply(error, f"run {self._request['argv'][0]}"))
            return
        for fd in self._streams:
            os.close(fd)
        self._report({})
        while not self._all_exited():
            if self._deadline is None:
                # Orphans that were not adopted exit without a signal. Noticing that soon keeps
                # their session's id from being reused while it is still searched for.
                is_polling = self._marker is not None and self._program is None
                self._loop.run_once(_POLL_SECONDS if is_polling else None)
            elif self._program is not None and time.monotonic() < self._deadline:
                self._loop.run_once(min(self._deadline - time.monotonic(), GRACE_SECONDS))
            else:
                process_tree.kill_until(self._all_exited, self._find)
                return

    def _find(self) -> list[int]:
        return (
            process_tree.descendants()
            if self._marker is None
            else process_tree.marked(self._marker, self._session)
        )

    def _all_exited(self) -> bool:
        return process_tree.reap_children(self._on_exit) and (
            self._marker is None or not self._find()
        )

    def _on_exit(self, pid: int, status: int) -> None:
        if pid == self._program:
            self._program = None
            self._report({"status": status})

    def _on_signal(self, number: int) -> None:
        if number in STOP_SIGNALS:
            self._end(GRACE_SECONDS)

    def _on_command(self) -> None:
        received = os.read(self._commands, CHUNK_BYTES)
        for command, _ in self._decoder.feed(received):
            self._end(command["grace"])
        if not received:
            self._loop.unwatch(self._commands)
            self._end(GRACE_SECONDS)

    def _end(self, grace: float) -> None:
        deadline = time.monotonic() + grace
        if self._deadline is None and self._program is not None:
            process_tree.send_signal(self._program, signal.SIGTERM)
        if self._deadline is None or deadline < self._deadline:
            self._deadline = deadline

    def _report(self, report: wire.Message) -> None:
        write_all(self._reports, wire.encode(report))
