"""The relay: a local process that runs the client (such as ssh) for a remote machine.

    hmz ── relay ── client ┄┄ supervisor

Because it is a separate process, it keeps sending heartbeats and reading the client's output while
hmz is busy or suspended, and it can stop the client after hmz has been killed.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

from . import process_tree, wire
from .loop import CHUNK_BYTES, Loop, NonBlockingWriter
from .subreaper import GRACE_SECONDS

_TICK_SECONDS = 0.25
# How long the client gets to exit after its stdin is closed, and then after each signal.
_EXIT_TIMEOUT_SECONDS = GRACE_SECONDS + 2
_SIGNAL_TIMEOUT_SECONDS = 1.0


def serve(
    command: list[str], bootstrap: bytes, parent: int, silence_timeout: float, launch_timeout: float
) -> None:
    """Run `command` with `bootstrap` as input, and relay frames until an end exits or times out."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        client = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
            preexec_fn=process_tree.die_with_parent,
        )
    except (OSError, ValueError) as error:
        sys.exit(f"cannot run {command[0]}: {error}")
    relay = _Relay(client, bootstrap)
    try:
        relay.run(parent, silence_timeout, launch_timeout)
    finally:
        _stop_client(client)
    relay.flush(parent)
    os._exit(0)


def _stop_client(client: subprocess.Popen[bytes]) -> None:
    """Stop the client's whole process group, which includes any proxy command."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(OSError):
            os.killpg(client.pid, number)
        with suppress(subprocess.TimeoutExpired):
            client.wait(_SIGNAL_TIMEOUT_SECONDS)


class _Relay:
    def __init__(self, client: subprocess.Popen[bytes], bootstrap: bytes) -> None:
        assert client.stdin is not None
        assert client.stdout is not None
        self._client = client
        self._loop = Loop()
        self._decoder = wire.Decoder()
        self._to_hmz = NonBlockingWriter(self._loop, 1, lambda: None)
        self._to_client = NonBlockingWriter(self._loop, os.dup(client.stdin.fileno()), lambda: None)
        client.stdin.close()
        self._from_client = client.stdout.fileno()
        self._banner: bytes | None = b""
        self._silence = 0.0
        self._is_connected = True
        self._to_client.write(bootstrap)
        self._loop.on_signals([signal.SIGTERM], self._disconnect)
        self._loop.watch(0, self._on_hmz_data)
        self._loop.watch(self._from_client, self._on_client_data)

    def run(self, parent: int, silence_timeout: float, launch_timeout: float) -> None:
        next_heartbeat = 0.0
        while self._is_connected and os.getppid() == parent:
            now = time.monotonic()
            has_handshake = self._banner is None
            limit = silence_timeout if has_handshake else launch_timeout
            if self._silence > limit:
                print(f"\nit has not answered for {limit:g}s", file=sys.stderr, flush=True)
                return
            if has_handshake and now >= next_heartbeat:
                next_heartbeat = now + silence_timeout / wire.HEARTBEATS_PER_TIMEOUT
                self._to_client.write(wire.encode({"op": "heartbeat"}))
            self._loop.run_once(_TICK_SECONDS)
            # Do not count time during which this process was suspended as silence.
            self._silence += min(time.monotonic() - now, 2 * _TICK_SECONDS)
        self._close_client()

    def flush(self, parent: int) -> None:
        """Forward the supervisor's remaining output to hmz."""
        self._loop.unwatch(self._from_client)
        while self._to_hmz.backlog and os.getppid() == parent:
            self._loop.run_once(_TICK_SECONDS)

    def _disconnect(self, cause: int) -> None:
        self._is_connected = False

    def _close_client(self) -> None:
        """Close the client's stdin, and give the supervisor time to clean up and exit."""
        self._loop.unwatch(0)
        self._to_client.close()
        deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
        while self._client.poll() is None and time.monotonic() < deadline:
            self._loop.run_once(0.01)

    def _on_hmz_data(self) -> None:
        received = os.read(0, CHUNK_BYTES)
        if not received:
            self._is_connected = False
            self._loop.unwatch(0)
        # Forward only whole frames, so that a heartbeat never lands inside one.
        for frame in self._decoder.feed(received):
            self._to_client.write(wire.encode(*frame))

    def _on_client_data(self) -> None:
        received = os.read(self._from_client, CHUNK_BYTES)
        if not received:
            self._is_connected = False
            self._loop.unwatch(self._from_client)
        self._to_hmz.write(received)
        if self._banner is not None:
            self._banner, _ = wire.skip_banner(self._banner + received)
        if self._banner is None:
            self._silence = 0.0
