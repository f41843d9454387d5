"""A keeper: the parent of one program, and of every orphan that the program leaves.

So its descendants are exactly what that program started. It lives until none is left, and ends
them when it is told to, or when the supervisor dies.
"""

from __future__ import annotations

import os
import signal
import time

from . import launch, tree, wire
from .loop import CHUNK_BYTES, STOP_SIGNALS, Loop, write_all

GRACE_SECONDS = 1.0
"""What a program gets between SIGTERM and SIGKILL when its whole machine is going."""


class Keeper:
    def __init__(
        self,
        request: wire.Message,
        root: str,
        stdin: int,
        stdout: int,
        stderr: int,
        orders: int,
        reports: int,
    ) -> None:
        self._request = request
        self._root = root
        self._streams = (stdin, stdout, stderr)
        self._orders = orders
        self._reports = reports
        self._decoder = wire.Decoder()
        self._program: int | None = None
        self._marker: str | None = None
        self._deadline: float | None = None

    def run(self) -> None:
        # Out of the supervisor's group, so that one signal cannot take both.
        os.setsid()
        if not tree.adopt_orphans():
            self._marker = f"HMZ_KEEPER_{os.urandom(8).hex()}"
            self._request["variables"][self._marker] = "1"
        self._loop = Loop()
        self._loop.on_signals({signal.SIGCHLD, *STOP_SIGNALS}, self._on_signal)
        self._loop.watch(self._orders, self._on_order)
        try:
            self._program = launch.spawn(self._request, self._root, self._streams)
        except Exception as error:
            self._report(wire.refusal_of(error, f"run {self._request['argv'][0]}"))
            return
        for fd in self._streams:
            os.close(fd)
        self._report({})
        while not self._is_alone():
            if self._deadline is None:
                self._loop.turn(None)
            elif self._program is not None and time.monotonic() < self._deadline:
                self._loop.turn(min(self._deadline - time.monotonic(), GRACE_SECONDS))
            else:
                tree.kill_until(self._is_alone, self._find)
                return

    def _find(self) -> list[int]:
        return tree.descendants() if self._marker is None else tree.marked(self._marker)

    def _is_alone(self) -> bool:
        return tree.is_childless(self._on_exit) and (self._marker is None or not self._find())

    def _on_exit(self, pid: int, status: int) -> None:
        if pid == self._program:
            self._program = None
            self._report({"status": status})

    def _on_signal(self, number: int) -> None:
        if number in STOP_SIGNALS:
            self._end(GRACE_SECONDS)

    def _on_order(self) -> None:
        received = os.read(self._orders, CHUNK_BYTES)
        for order, _ in self._decoder.feed(received):
            self._end(order["grace"])
        if not received:
            self._loop.ignore(self._orders)
            self._end(GRACE_SECONDS)

    def _end(self, grace: float) -> None:
        deadline = time.monotonic() + grace
        if self._deadline is None and self._program is not None:
            tree.send_signal(self._program, signal.SIGTERM)
        if self._deadline is None or deadline < self._deadline:
            self._deadline = deadline

    def _report(self, report: wire.Message) -> None:
        write_all(self._reports, wire.encode(report))
