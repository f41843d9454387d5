import asyncio
import os
import shlex
import shutil
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

import psutil
import pytest

from hmz.flows import Permission
from hmz.plugins import Fence
from hmz_env_local import LocalMachine, SupervisedMachine

NOBODY = 65534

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


class FencedMachine(SupervisedMachine):
    """A machine whose home holds the repository `work` and the file `private`."""

    def __init__(self, top, user, launcher, variables):
        who = {f"GIT_{a}_{b}": "t@t" for a in ("AUTHOR", "COMMITTER") for b in ("NAME", "EMAIL")}
        usual = {"HOME": f"{top}/home", "PATH": f"{top}/home/tools:{os.defpath}", **who}
        super().__init__("the box", launch_variables={**usual, **variables})
        self.top, self.user, self.work, self._launcher = top, user, top / "home/work", launcher

    async def launch_command(self, python_arguments):
        if self.user is None:
            return [*self._launcher, sys.executable, *python_arguments]
        become = [f"--reuid={self.user}", f"--regid={self.user}", "--clear-groups"]
        python = ["/usr/bin/python3", *python_arguments]
        return [*self._launcher, shutil.which("setpriv"), *become, *python]

    async def prepare(self, script):
        done = await self.run(f"set -e; {script}", cwd=str(self.top))
        assert done.status == 0, done.stderr

    async def run_fenced(self, command, permission=None, workdir=None, **allowed):
        """Run a command in the fence. Return its stderr if it fails, else ""."""
        argv = ["bash", "-c", command] if isinstance(command, str) else command
        workdir = str(workdir or self.work)
        fence = Fence(permission or Permission(), workdir, **allowed)
        process = await self.start(argv, cwd=workdir, fence=fence)
        stderr = b"".join([chunk async for chunk in process.stderr]).decode()
        return "" if await process.wait() == 0 else stderr or "it failed"

    async def denies(self, command, *arguments, **options):
        stderr = await self.run_fenced(command, *arguments, **options)
        refusals = ("denied", "not permitted", "cross-device", "Read-only file system", "busy")
        return any(words in stderr for words in refusals)


@pytest.fixture(params=[None, NOBODY], ids=["this user", "nobody"])
def user(request):
    if request.param and (os.geteuid() != 0 or not shutil.which("setpriv")):
        pytest.skip("only root can become another user")
    return request.param


@pytest.fixture
async def boxes(user):
    """Makes folders that `user` owns, and `FencedMachine`s in them."""

    class Boxes:
        def folder(self, parent="/tmp"):
            folder = stack.enter_context(tempfile.TemporaryDirectory(dir=parent))
            if user:
                os.chown(folder, user, user)
            return Path(folder).resolve()

        async def open(self, top=None, launcher=(), **variables):
            box = FencedMachine(top or self.folder(), user, launcher, variables)
            stack.push_async_callback(box.aclose)
            await box.connect()
            if not box.can_fence:
                pytest.skip("this machine has no fence")
            if not box.work.exists():
                await box.prepare(
                    "mkdir -p home/work/sub other; echo secret | tee home/private other/file;"
                    "cd home/work; echo text | tee file sub/file; git config --global user.name t;"
                    "git init -q; git add .; git commit -qm first"
                )
            return box

    async with AsyncExitStack() as stack:
        yield Boxes()


@pytest.fixture
async def box(boxes):
    return await boxes.open()
