import asyncio
import os
import shlex
import subprocess
import sys

import pytest

from hmz_env_local import LocalMachine

# An orphan in a session of its own, deaf to SIGTERM and with no variables. It prints its pid.
_STRAY = """
import os, signal
if os.fork() == 0:
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    print(os.getpid(), flush=True)
    null = os.open(os.devnull, os.O_RDWR)
    for fd in range(3):
        os.dup2(null, fd)
    os.execve("/bin/sleep", ["sleep", "300"], {} if os.path.exists("/proc") else os.environ)
"""


class Processes:
    """Looks at processes from outside the machine."""

    stray = shlex.join([sys.executable, "-ISc", _STRAY])

    def field(self, pid, name):
        command = ["ps", "-ww", "-o", f"{name}=", "-p", str(pid)]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()

    def is_alive(self, pid):
        return self.field(pid, "stat")[:1] not in ("", "Z")

    def parent(self, pid):
        return int(self.field(pid, "ppid"))

    async def start_with_stray(self, machine, **options):
        """A program that ignores SIGTERM, its pid, and the pid of the stray that it left."""
        script = f"trap '' TERM; echo $$ $({self.stray}); exec sleep 300"
        process = await machine.start(["bash", "-c", script], cwd="/", **options)
        program, stray = map(int, (await process.stdout.receive()).split())
        return process, program, stray

    async def supervisor(self, machine):
        found = await machine.run("ps -o ppid= -p $PPID", cwd="/")
        return int(found.stdout)


@pytest.fixture
def processes():
    return Processes()


@pytest.fixture
def eventually():
    async def wait(condition):
        async with asyncio.timeout(30):
            while not condition():
                await asyncio.sleep(0.02)

    return wait


@pytest.fixture
def variables(tmp_path):
    (tmp_path / "home").mkdir()
    return {"HOME": str(tmp_path / "home"), "PATH": f"/usr/local/bin:{os.defpath}"}


@pytest.fixture
async def machine(variables):
    machine = await LocalMachine.open(variables)
    yield machine
    await machine.aclose()
