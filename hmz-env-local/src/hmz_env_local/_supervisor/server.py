"""The supervisor's main loop. It only forwards bytes: anything that could block runs in a fork."""

from __future__ import annotations

import os
import signal
import time
from contextlib import ExitStack, suppress

from . import file_ops, folders, host, process_tree, wire
from .jobs import Job
from .loop import CHUNK_BYTES, STOP_SIGNALS, Loop, NonBlockingWriter, fork, write_all
from .subreaper import GRACE_SECONDS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .forwards import Forwards

_TICK_SECONDS = 0.5


def serve(
    earlier: tuple[str, str] | None, parent: int | None, silence_timeout: float | None
) -> None:
    """Serve until stdin closes, `parent` dies, or nothing arrives for `silence_timeout` seconds.

    `earlier` has the folders of an earlier supervisor of the same run, if any. Across a network,
    that supervisor may not have noticed its lost connection yet, so it is stopped before this one
    starts any process.
    """
    os.chdir("/")
    # If SIGCHLD were inherited as ignored, children would be reaped before their status is read.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    process_tree.adopt_orphans()
    host.raise_file_limit()
    try:
        run = folders.RunFolders(*earlier) if earlier else folders.RunFolders.make(os.environ)
        lock_fd = run.lock()
        stop_fifo = (
            None
            if silence_timeout is None
            else folders.stop_previous_supervisor(run.scratch, GRACE_SECONDS + 2)
        )
    except (OSError, wire.RequestError) as error:
        reply = wire.error_reply(error, f"use {getattr(error, 'filename', None) or 'its folders'}")
        write_all(1, wire.START_MARKER + wire.encode(reply))
        return
    server = _Server(run)
    try:
        server.run(parent, silence_timeout, stop_fifo)
    finally:
        server.stop_all()
        run.release(lock_fd)
    os._exit(0)


class _Server:
    def __init__(self, run: folders.RunFolders) -> None:
        self._folders = run
        self._loop = Loop()
        self._decoder = wire.Decoder()
        self._output = NonBlockingWriter(self._loop, 1, lambda: None)
        self._jobs: dict[int, Job] = {}
        self._forwards: Forwards | None = None
        self._file_op_pids: set[int] = set()
        self._last_received = time.monotonic()
        self._is_stopping = False

    def run(self, parent: int | None, silence_timeout: float | None, stop_fifo: int | None) -> None:
        self._loop.on_signals(STOP_SIGNALS, self._stop)
        self._loop.watch(0, self._receive)
        if stop_fifo is not None:
            self._loop.watch(stop_fifo, lambda: self._stop(os.read(stop_fifo, 1)[0]))
        self._output.write(wire.START_MARKER)
        self._send({"result": host.describe(os.environ, self._folders)})
        tick = (
            min(_TICK_SECONDS, silence_timeout / wire.HEARTBEATS_PER_TIMEOUT)
            if silence_timeout
            else _TICK_SECONDS
        )
        next_heartbeat = 0.0
        while self._output.is_open and not self._is_stopping:
            self._loop.run_once(tick)
            # Check the parent too: a fork made by a flow keeps stdin open after hmz dies.
            if parent is not None and os.getppid() != parent:
                return
            if silence_timeout is not None:
                now = time.monotonic()
                if now - self._last_received > silence_timeout:
                    return
                if now >= next_heartbeat:
                    next_heartbeat = now + silence_timeout / wire.HEARTBEATS_PER_TIMEOUT
                    self._send({})

    def stop_all(self) -> None:
        self._is_stopping = True
        self._loop.unwatch(0)
        for job in self._jobs.values():
            job.end(GRACE_SECONDS)
        deadline = time.monotonic() + GRACE_SECONDS + 1
        while (self._jobs or self._file_op_pids) and time.monotonic() < deadline:
            self._loop.run_once(0.05)
        process_tree.kill_until(process_tree.reap_children, process_tree.descendants)

    def _stop(self, cause: int = 0) -> None:
        self._is_stopping = True

    def _send(self, message: wire.Message, data: bytes | None = None) -> None:
        # Send nothing during shutdown, so that hmz reports the processes killed by it as lost, not
        # as having exited.
        if not self._is_stopping:
            self._output.write(wire.encode(message, data))

    def _receive(self) -> None:
        # If stdin and stdout are one socket, making stdout non-blocking affected both.
        with suppress(BlockingIOError):
            received = os.read(0, CHUNK_BYTES)
            if not received:
                self._stop()
            self._last_received = time.monotonic()
            for message, data in self._decoder.feed(received):
                try:
                    self._handle(message, data)
                except (OSError, wire.RequestError) as error:
                    self._send({"id": message["id"], **wire.error_reply(error, "start a process")})

    def _handle(self, message: wire.Message, data: bytes | None) -> None:
        op = message["op"]
        if op in file_ops.OPERATIONS:
            self._run_file_op(message, data)
        elif op == "start":
            self._start(message)
        elif op in ("listen", "listen_on_port"):
            self._get_forwards().listen(message)
        elif op != "heartbeat":
            job = self._jobs.get(message["process"])
            if job is not None:
                job.handle(message, data or b"")
            elif self._forwards is not None and message["process"] in self._forwards:
                self._forwards.handle(message, data or b"")
            elif "id" in message:
                raise wire.RequestError(wire.FAILED, "the process has ended")

    def _get_forwards(self) -> Forwards:
        # Imported here, because `socket` is slow to load and most runs forward nothing.
        from .forwards import Forwards

        self._forwards = self._forwards or Forwards(self._loop, self._send, self._folders)
        return self._forwards

    def _start(self, message: wire.Message) -> None:
        number, launch = message["process"], message["launch"]
        cleanups = ExitStack()

        def on_gone(exited_cleanly: bool) -> None:
            del self._jobs[number]
            cleanups.close()
            if not exited_cleanly:
                self._kill_orphans()

        try:
            if launch["ports"] is not None:
                from .inner_ports import InnerPorts

                ports = InnerPorts(self._loop, self._get_forwards())
                cleanups.callback(ports.close)
                launch["channel"] = ports.channel
            self._jobs[number] = Job(self._loop, self._send, message, self._folders, on_gone)
        except OSError:
            cleanups.close()
            self._send({"process": number})
            raise

    def _kill_orphans(self) -> None:
        """Kill the processes that this one adopted from a killed subreaper."""
        excluding = self._file_op_pids | {job.subreaper_pid for job in self._jobs.values()}

        def are_gone() -> bool:
            orphans = process_tree.descendants(excluding)
            for pid in orphans:
                with suppress(ChildProcessError):
                    os.waitpid(pid, os.WNOHANG)
            return not orphans

        process_tree.kill_until(are_gone, lambda: process_tree.descendants(excluding))

    def _run_file_op(self, message: wire.Message, data: bytes | None) -> None:
        reader, writer = os.pipe()
        try:
            pid = fork(lambda: write_all(writer, file_ops.execute(message, data)), [writer])
        except OSError:
            os.close(reader)
            raise
        finally:
            os.close(writer)
        self._file_op_pids.add(pid)
        reply: list[bytes] = []

        def collect() -> None:
            reply.append(os.read(reader, CHUNK_BYTES))
            if reply[-1]:
                return
            self._loop.close(reader)
            self._file_op_pids.remove(pid)
            if os.waitpid(pid, 0)[1] == 0:
                self._output.write(b"".join(reply))
            else:
                reason = f"the process for the {message['op']} request was killed"
                self._send({"id": message["id"], "error": wire.FAILED, "reason": reason})

        self._loop.watch(reader, collect)
