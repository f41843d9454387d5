import asyncio
import os
import shlex
import sys

import psutil
import pytest

from hmz_env_local import LocalMachine

# Leaves an orphan that has its own session, ignores SIGTERM and has no variables. Prints its pid.
_ORPHAN_SCRIPT = """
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
    """Inspects processes with `ps`, independently of the machine under test."""

    orphan = shlex.join([sys.executable, "-ISc", _ORPHAN_SCRIPT])

    def is_alive(self, pid):
        try:
            return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    def parent(self, pid):
        return psutil.Process(int(pid)).ppid()

    async def start_with_orphan(self, machine, **options):
        """Start a program that ignores SIGTERM. Return it, its pid and its orphan's pid."""
        script = f"trap '' TERM; echo $$ $({self.orphan}); exec sleep 300"
        process = await machine.start(["bash", "-c", script], cwd="/", **options)
        program, orphan = map(int, (await process.stdout.receive()).split())
        return process, program, orphan

    async def supervisor(self, machine):
        script = "import os, psutil; print(psutil.Process(os.getppid()).ppid())"
        return int((await machine.run([sys.executable, "-c", script], cwd="/")).stdout)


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
