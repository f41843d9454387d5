"""How long the prompt takes to echo a key, and its memory, while 16 sessions run turns nonstop.

The real `hmz` runs in an 80x24 pseudo-terminal on the `fake` CLI. A key's time runs from writing
it to reading it back from the screen.
"""

import fcntl
import os
import pty
import random
import select
import statistics
import struct
import subprocess
import termios
import time
from pathlib import Path

import psutil

from hmz_testkit.sealed import Sealed

SESSIONS = 16
EVENT_COUNTS = (100_000, 200_000)
KEYS = "абвгдежзиклмнопрстуф" * 10
FLOW = f"""
import asyncio
from hmz.flows import Agent, AgentCollection, EnvCollection, FlowParams, flow

class Agents(AgentCollection):
    agent: Agent

@flow(agents=Agents, envs=EnvCollection, params=FlowParams)
async def flood(task, *, agents, envs, params, ctx):
    async def talk(agent):
        session = await agent.spawn()
        while True:
            await agent.run("[[say: " + "All work and no play. " * 8 + "]]", session=session)

    await asyncio.gather(*(talk(agents["agent"]) for _ in range({SESSIONS})))
"""


def read_until(terminal: int, wanted: str, seconds: float = 60) -> bool:
    seen, deadline = b"", time.perf_counter() + seconds
    while wanted.encode() not in seen:
        if not select.select([terminal], [], [], max(deadline - time.perf_counter(), 0))[0]:
            return False
        seen = seen[-100:] + os.read(terminal, 1 << 16)
    return True


def idle(terminal: int, seconds: float) -> None:
    read_until(terminal, "\0never", seconds)


def echo_times(terminal: int) -> list[float]:
    times = []
    for key in KEYS:
        began = time.perf_counter()
        os.write(terminal, key.encode())
        if not read_until(terminal, key):
            raise SystemExit("a key was never echoed")
        times.append((time.perf_counter() - began) * 1000)
        os.write(terminal, b"\x7f")
        idle(terminal, random.uniform(0.05, 0.15))
    return times


def recorded_events(hmz_home: Path) -> int:
    return sum(record.read_bytes().count(b"\n") for record in hmz_home.glob("**/runs/*.jsonl"))


def report(terminal: int, process: psutil.Process, hmz_home: Path) -> None:
    before, began = recorded_events(hmz_home), time.perf_counter()
    times = echo_times(terminal)
    rate = (recorded_events(hmz_home) - before) / (time.perf_counter() - began)
    print(
        f"{before:>7,} events behind, {rate:>5,.0f} more a second: "
        f"median {statistics.median(times):.0f} ms, "
        f"95% {statistics.quantiles(times, n=20)[-1]:.0f} ms, worst {max(times):.0f} ms, "
        f"{process.memory_info().rss / 2**20:.0f} MiB",
        flush=True,
    )


def main() -> None:
    with Sealed() as sealed:
        (sealed.project / "flood.py").write_text(FLOW)
        (sealed.hmz_home / "config.toml").write_text("[budget]\ncost = 1e6\n")
        terminal, child_end = pty.openpty()
        fcntl.ioctl(child_end, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        with subprocess.Popen(
            ["hmz", "-a", "fake"],
            cwd=sealed.project,
            env=sealed.variables | {"TERM": "xterm-256color"},
            stdin=child_end,
            stdout=child_end,
            stderr=child_end,
        ) as hmz:
            try:
                read_until(terminal, "chat with fake")
                report(terminal, psutil.Process(hmz.pid), sealed.hmz_home)
                os.write(terminal, b"$./flood.py go\r")
                for wanted in EVENT_COUNTS:
                    while recorded_events(sealed.hmz_home) < wanted:
                        idle(terminal, 2)
                    report(terminal, psutil.Process(hmz.pid), sealed.hmz_home)
            finally:
                hmz.terminate()
                while hmz.poll() is None:
                    idle(terminal, 0.1)


if __name__ == "__main__":
    main()
