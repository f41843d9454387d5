"""The supervisor's main loop. It only moves bytes: whatever could block is done in a fork."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress

from . import errands, folders, host, tree, wire
from .jobs import Job
from .keeper import GRACE_SECONDS
from .loop import CHUNK_BYTES, STOP_SIGNALS, Loop, Outlet, fork, write_all

_TICK_SECONDS = 0.5


def serve(root: str | None, parent: int | None, patience: float | None) -> None:
    """Serve until stdin closes, `parent` dies, or nothing is heard for `patience` seconds.

    `root` is the private folder of an earlier supervisor of the same run. Across a network that
    one may not know yet that its link is gone, and its processes must end before ours start.
    """
    os.chdir("/")
    # Inherited as ignored, it would have children reaped before their status is read.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    tree.adopt_orphans()
    host.raise_file_limit()
    try:
        root = root or folders.make_root(os.environ)
        claim = folders.claim(root)
        notice = None if patience is None else folders.take_over(root, GRACE_SECONDS + 2)
    except (OSError, wire.Refusal) as error:
        write_all(1, wire.OPENING + wire.encode(wire.refusal_of(error, f"use {root}")))
        return
    server = _Server(root)
    try:
        server.run(parent, patience, notice)
    finally:
        server.end_everything()
        folders.release(root, claim)
    os._exit(0)


class _Server:
    def __init__(self, root: str) -> None:
        self._root = root
        self._loop = Loop()
        self._decoder = wire.Decoder()
        self._output = Outlet(self._loop, 1, lambda: None)
        self._jobs: dict[int, Job] = {}
        self._errands: set[int] = set()
        self._last_heard = time.monotonic()
        self._is_stopping = False

    def run(self, parent: int | None, patience: float | None, notice: int | None) -> None:
        self._loop.on_signals(STOP_SIGNALS, self._stop)
        self._loop.watch(0, self._receive)
        if notice is not None:
            self._loop.watch(notice, lambda: self._stop(os.read(notice, 1)[0]))
        self._output.write(wire.OPENING)
        self._send({"result": host.describe(os.environ, self._root)})
        tick = min(_TICK_SECONDS, patience / wire.BEATS_OF_PATIENCE) if patience else _TICK_SECONDS
        next_beat = 0.0
        while self._output.is_open and not self._is_stopping:
            self._loop.turn(tick)
            # A flow's own fork would keep the pipe open after hmz has died.
            if parent is not None and os.getppid() != parent:
                return
            if patience is not None:
                now = time.monotonic()
                if now - self._last_heard > patience:
                    return
                if now >= next_beat:
                    next_beat = now + patience / wire.BEATS_OF_PATIENCE
                    self._send({})

    def end_everything(self) -> None:
        self._is_stopping = True
        self._loop.ignore(0)
        for job in self._jobs.values():
            job.end(GRACE_SECONDS)
        deadline = time.monotonic() + GRACE_SECONDS + 1
        while (self._jobs or self._errands) and time.monotonic() < deadline:
            self._loop.turn(0.05)
        tree.kill_until(tree.is_childless, tree.descendants)

    def _stop(self, cause: int = 0) -> None:
        self._is_stopping = True

    def _send(self, message: wire.Message, data: bytes | None = None) -> None:
        # A command that is ended along with its supervisor was lost: it has no status to report.
        if not self._is_stopping:
            self._output.write(wire.encode(message, data))

    def _receive(self) -> None:
        # A socket that is both stdin and stdout has been made non-blocking.
        with suppress(BlockingIOError):
            received = os.read(0, CHUNK_BYTES)
            if not received:
                self._stop()
            self._last_heard = time.monotonic()
            for message, data in self._decoder.feed(received):
                try:
                    self._handle(message, data)
                except (OSError, wire.Refusal) as error:
                    self._send({"id": message["id"], **wire.refusal_of(error, "start a process")})

    def _handle(self, message: wire.Message, data: bytes | None) -> None:
        op = message["op"]
        if op in errands.ERRANDS:
            self._run_errand(message, data)
        elif op == "start":
            self._start(message)
        elif op != "beat":
            job = self._jobs.get(message["process"])
            if job is not None:
                job.handle(message, data or b"")
            elif "id" in message:
                raise wire.Refusal(wire.FAILED, "the process has ended")

    def _start(self, message: wire.Message) -> None:
        number = message["process"]

        def on_gone(was_tidy: bool) -> None:
            del self._jobs[number]
            if not was_tidy:
                self._kill_strays()

        try:
            self._jobs[number] = Job(self._loop, self._send, message, self._root, on_gone)
        except OSError:
            self._send({"process": number})
            raise

    def _kill_strays(self) -> None:
        """What a killed keeper held has passed to this process."""
        sparing = self._errands | {job.keeper for job in self._jobs.values()}

        def are_gone() -> bool:
            strays = tree.descendants(sparing)
            for pid in strays:
                with suppress(ChildProcessError):
                    os.waitpid(pid, os.WNOHANG)
            return not strays

        tree.kill_until(are_gone, lambda: tree.descendants(sparing))

    def _run_errand(self, message: wire.Message, data: bytes | None) -> None:
        reader, writer = os.pipe()
        try:
            pid = fork(lambda: write_all(writer, errands.answer(message, data)), [writer])
        except OSError:
            os.close(reader)
            raise
        finally:
            os.close(writer)
        self._errands.add(pid)
        reply: list[bytes] = []

        def collect() -> None:
            reply.append(os.read(reader, CHUNK_BYTES))
            if reply[-1]:
                return
            self._loop.close(reader)
            self._errands.remove(pid)
            if os.waitpid(pid, 0)[1] == 0:
                self._output.write(b"".join(reply))
            else:
                reason = f"the process that was to {message['op']} was killed"
                self._send({"id": message["id"], "refusal": wire.FAILED, "reason": reason})

        self._loop.watch(reader, collect)
