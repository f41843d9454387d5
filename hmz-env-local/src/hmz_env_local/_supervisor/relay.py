"""The relay: it runs beside hmz, and holds the client (ssh, say) that reaches another machine.

    hmz ── relay ── client ┄┄ supervisor

Being a process of its own, it keeps the heartbeat going and the client's output flowing while hmz
is busy or suspended, and is there to end the client when hmz has been killed.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

from . import tree, wire
from .keeper import GRACE_SECONDS
from .loop import CHUNK_BYTES, Loop, Outlet

_TICK_SECONDS = 0.25
# How long the client may go on after each step: its input closed, then SIGTERM.
_PARTING_SECONDS = GRACE_SECONDS + 2
_DYING_SECONDS = 1.0


def serve(
    command: list[str], program: bytes, parent: int, patience: float, launch_patience: float
) -> None:
    """Run `command`, feed it `program`, and pass frames until one end goes or falls silent."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        client = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
            preexec_fn=tree.die_with_parent,
        )
    except (OSError, ValueError) as error:
        sys.exit(f"cannot run {command[0]}: {error}")
    relay = _Relay(client, program)
    try:
        relay.run(parent, patience, launch_patience)
    finally:
        _end(client)
    relay.deliver(parent)
    os._exit(0)


def _end(client: subprocess.Popen[bytes]) -> None:
    """Its whole group, which holds the likes of a proxy command."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(OSError):
            os.killpg(client.pid, number)
        with suppress(subprocess.TimeoutExpired):
            client.wait(_DYING_SECONDS)


class _Relay:
    def __init__(self, client: subprocess.Popen[bytes], program: bytes) -> None:
        assert client.stdin is not None
        assert client.stdout is not None
        self._client = client
        self._loop = Loop()
        self._decoder = wire.Decoder()
        self._to_hmz = Outlet(self._loop, 1, lambda: None)
        self._to_client = Outlet(self._loop, os.dup(client.stdin.fileno()), lambda: None)
        client.stdin.close()
        self._from_client = client.stdout.fileno()
        self._noise: bytes | None = b""
        self._silence = 0.0
        self._is_connected = True
        self._to_client.write(program)
        self._loop.watch(0, self._hear_hmz)
        self._loop.watch(self._from_client, self._hear_client)

    def run(self, parent: int, patience: float, launch_patience: float) -> None:
        next_beat = 0.0
        while self._is_connected and os.getppid() == parent:
            began = time.monotonic()
            has_opened = self._noise is None
            limit = patience if has_opened else launch_patience
            if self._silence > limit:
                print(f"\nit has not answered for {limit:g}s", file=sys.stderr, flush=True)
                return
            if has_opened and began >= next_beat:
                next_beat = began + patience / wire.BEATS_OF_PATIENCE
                self._to_client.write(wire.encode({"op": "beat"}))
            self._loop.turn(_TICK_SECONDS)
            # Time in which this process did not run is not the other end's silence.
            self._silence += min(time.monotonic() - began, 2 * _TICK_SECONDS)
        self._part()

    def deliver(self, parent: int) -> None:
        """Hand over what the supervisor said before it went."""
        self._loop.ignore(self._from_client)
        while self._to_hmz.backlog and os.getppid() == parent:
            self._loop.turn(_TICK_SECONDS)

    def _part(self) -> None:
        """Let the supervisor see its input close, and tidy up."""
        self._loop.ignore(0)
        self._to_client.close()
        deadline = time.monotonic() + _PARTING_SECONDS
        while self._client.poll() is None and time.monotonic() < deadline:
            self._loop.turn(0.01)

    def _hear_hmz(self) -> None:
        received = os.read(0, CHUNK_BYTES)
        if not received:
            self._is_connected = False
            self._loop.ignore(0)
        # Only whole frames are passed on, so that a beat can always go between two.
        for frame in self._decoder.feed(received):
            self._to_client.write(wire.encode(*frame))

    def _hear_client(self) -> None:
        received = os.read(self._from_client, CHUNK_BYTES)
        if not received:
            self._is_connected = False
            self._loop.ignore(self._from_client)
        self._to_hmz.write(received)
        if self._noise is not None:
            self._noise, _ = wire.skip_noise(self._noise + received)
        if self._noise is None:
            self._silence = 0.0
