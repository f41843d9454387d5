"""No process outlives its program, its machine or hmz."""

import asyncio
import os
import signal
import subprocess
import sys

import psutil
import pytest

from hmz.flows import Permission
from hmz.flows.errors import EnvCommandTimeout, EnvConnectionError
from hmz.plugins import Fence
from hmz_env_local._supervisor import process_tree

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and subreapers")

HMZ_SCRIPT = """
import asyncio, os, sys, time
from hmz.flows import Permission
from hmz.plugins import Fence
from hmz_env_local import LocalMachine

async def main():
    machine = await LocalMachine.open()
    script = f"trap '' TERM; echo $$ $({sys.argv[1]}) $TMPDIR; exec sleep 300"
    fence = Fence(Permission(), machine.home)
    process = await machine.start(["bash", "-c", script], cwd="/", fence=fence)
    if sys.argv[2] == "forks" and os.fork() == 0:
        sys.stdin.read()
        os._exit(0)
    print((await process.stdout.receive()).decode().strip(), machine.run_folder, flush=True)
    time.sleep(300)

asyncio.run(main())
"""


async def test_end_gives_a_program_time_to_clean_up(machine):
    script = "trap 'echo bye; exit 7' TERM; echo ready; sleep 300 & wait"
    process = await machine.start(["bash", "-c", script], cwd="/")
    await process.stdout.receive()
    await process.end(grace=200)
    await process.end()
    assert (await process.wait(), await process.stdout.receive()) == (7, b"bye\n")


async def test_end_kills_all_that_one_program_started_and_no_more(machine, processes):
    process, *ended = await processes.start_with_orphan(machine)
    _, *spared = await processes.start_with_orphan(machine)
    await process.end(grace=0.05)
    assert await process.wait() == -signal.SIGKILL
    assert not any(map(processes.is_alive, ended))
    assert all(map(processes.is_alive, spared))


async def test_what_a_command_left_lives_until_the_machine_closes(machine, processes):
    orphan = int((await machine.run(processes.orphan, cwd="/")).stdout)
    assert processes.is_alive(orphan)
    await machine.aclose()
    assert not processes.is_alive(orphan)


async def test_a_timeout_kills_the_whole_tree(machine, processes, tmp_path):
    script = "set -m; trap '' TERM; (sleep 300 & echo $! >pid); sleep 300"
    (pid := tmp_path / "pid").touch()
    # On a busy machine the timeout can come before there is a tree to kill.
    for timeout in (1, 4, 16):
        with pytest.raises(EnvCommandTimeout):
            await machine.run(script, cwd=str(tmp_path), timeout=timeout)
        if pid.read_text():
            break
    assert not processes.is_alive(int(pid.read_text()))


async def test_a_cancelled_start_leaves_nothing(machine, processes):
    await machine.connect()
    name = f"300.{os.getpid()}"
    starting = asyncio.ensure_future(machine.start(["sleep", name], cwd="/"))
    await asyncio.sleep(0)
    starting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await starting
    # One round trip, so that the supervisor has handled the start.
    await machine.run(["true"], cwd="/")
    assert ["sleep", name] not in [one.info["cmdline"] for one in psutil.process_iter(["cmdline"])]


@pytest.mark.parametrize("flow", ["plain", "forks"])
async def test_killing_hmz_ends_everything(variables, processes, eventually, flow):
    command = [sys.executable, "-c", HMZ_SCRIPT, processes.orphan, flow]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=variables, text=True, **pipes) as hmz:
        try:
            program, orphan, temporary, run_folder = hmz.stdout.readline().split()
            subreaper = processes.parent(program)
            supervisor = processes.parent(subreaper)
            assert os.getsid(supervisor) != os.getsid(hmz.pid)
            assert os.path.isdir(temporary)
        finally:
            hmz.kill()
        await eventually(lambda: not processes.is_alive(supervisor))
    assert not any(map(processes.is_alive, [program, orphan, subreaper]))
    assert not any(map(os.path.exists, [temporary, run_folder]))


async def test_a_killed_supervisor_leaves_nothing_and_is_replaced(machine, processes):
    script = f"echo $({processes.orphan}); exec sleep 300"
    process = await machine.start(["bash", "-c", script], cwd="/")
    orphan = int(await process.stdout.receive())
    os.kill(await processes.supervisor(machine), signal.SIGKILL)
    with pytest.raises(EnvConnectionError):
        await process.wait()
    await process.end()
    assert not processes.is_alive(orphan)
    assert (await machine.run(["true"], cwd=machine.run_folder)).status == 0


async def test_a_supervisor_told_to_stop_cleans_up(machine, processes, eventually):
    orphan = int((await machine.run(processes.orphan, cwd="/")).stdout)
    os.kill(await processes.supervisor(machine), signal.SIGTERM)
    await eventually(lambda: not os.path.exists(machine.run_folder))
    assert not processes.is_alive(orphan)


async def test_closing_after_the_supervisor_was_killed_removes_the_folders(machine, processes):
    fence = Fence(Permission(), machine.home)
    script = 'mkdir -p "$TMPDIR/a/b"; ln -s ~ "$TMPDIR/a/home"; chmod 0 "$TMPDIR/a"; touch ~/kept'
    assert await (await machine.start(["sh", "-c", script], cwd="/", fence=fence)).wait() == 0
    os.kill(await processes.supervisor(machine), signal.SIGKILL)
    await machine.aclose()
    assert not os.path.exists(os.path.dirname(machine.run_folder))
    assert sorted(os.listdir(machine.home)) == [".cache", "kept"]


@linux
async def test_a_killed_subreaper_leaves_nothing(machine, processes):
    process, program, orphan = await processes.start_with_orphan(machine)
    other = await machine.start(["cat"], cwd="/")
    os.kill(processes.parent(program), signal.SIGKILL)
    assert await process.wait() == -signal.SIGKILL
    assert not any(map(processes.is_alive, [program, orphan]))
    await other.stdin.send(b"alive")
    assert await other.stdout.receive() == b"alive"


def test_a_marker_finds_an_orphan_where_there_is_no_adoption():
    marker = f"HMZ_SUBREAPER_{os.urandom(8).hex()}"
    script = "sh -c 'echo $$; exec sleep 300 >&-' &"
    orphan = int(subprocess.check_output(["/bin/sh", "-c", script], env={marker: "1"}))
    try:
        assert orphan in process_tree.marked(marker)
        assert orphan not in process_tree.marked("HMZ_SUBREAPER_another")
    finally:
        os.kill(orphan, signal.SIGKILL)


def test_its_session_finds_an_orphan_whose_variables_are_hidden():
    script = "sh -c 'echo $$; exec sleep 300 >&-' &"
    with subprocess.Popen(
        ["/bin/sh", "-c", script], stdout=subprocess.PIPE, start_new_session=True
    ) as program:
        orphan = int(program.stdout.read())
    try:
        assert orphan in process_tree.marked("HMZ_SUBREAPER_hidden", program.pid)
    finally:
        os.kill(orphan, signal.SIGKILL)


@linux
@pytest.mark.slow
async def test_hundreds_of_processes_leak_no_file_and_no_zombie(machine, processes, eventually):
    await machine.connect()
    supervisor = machine._connection._transport.get_pid()

    def open_resources():
        children = {child.pid for child in psutil.Process(supervisor).children()}
        files = [len(os.listdir(f"/proc/{pid}/fd")) for pid in (supervisor, "self")]
        return files, children, len(machine._connection.listeners)

    async def use():
        for _ in range(8):
            await machine.run(["true"], cwd="/")
            await (await machine.start(["yes"], cwd="/")).end()
            with pytest.raises(FileNotFoundError):
                await machine.start(["no-such-program"], cwd="/")
            await machine.which("sh")

    before = open_resources()
    await asyncio.gather(*(use() for _ in range(16)))
    await eventually(lambda: open_resources() == before)
