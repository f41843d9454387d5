"""Tests for both kinds: the shared connection, its failures, and cleanup after them."""

import asyncio
import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import psutil
import pytest

from hmz.engine._envs import workspace_of
from hmz.flows import CapabilityMissing, EnvConnectionError, EnvUnavailable, LocalEnv

pytestmark = pytest.mark.real

WAITING_FLOW = """
from hmz.flows import *

class Box(Env, BashEnvMixin): ...

class Envs(EnvCollection):
    box: Box

@flow(agents=AgentCollection, envs=Envs, params=FlowParams)
async def wait(task, *, agents, envs, params, ctx):
    try:
        await envs["box"].exec("setsid sleep 300 & echo $! $$ >pids.new; mv pids.new pids; wait")
    finally:
        await envs["box"].exec("touch wound-up")
"""


def pids_in(file):
    return list(map(int, file.read_text().split())) if file.exists() else []


def start_hmz(sealed, env):
    (sealed.project / "wait.py").write_text(WAITING_FLOW)
    command = ["hmz", "exec", "-f", "./wait.py", "-e", f"box={env}", "task"]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)


async def test_everything_arrives_exactly_and_many_commands_share_the_connection(runs, remote):
    name, data = "a b/'q' \"$HOME\" é\n", bytes(range(256)) * 4096 + b"\n~.\r\n"

    async def work(box):
        await box.write(name, data)
        assert (remote.workdir / name).read_bytes() == await box.read(name) == data
        assert await box.exec(["printf", "%s", name]) == (0, name, "")
        assert await box.exec("echo no >&2; exit 255") == (255, "", "no\n")
        assert (await box.exec("kill $$"))[0] == -signal.SIGTERM
        # Each command waits until all 24 have started.
        barrier = "touch met.$$; until set -- met.*; [ $# = 24 ]; do sleep 0.1; done; echo $PPID"
        subreapers = await asyncio.gather(*(box.exec(barrier, timeout=60) for _ in range(24)))
        assert len(set(subreapers)) == 24

    await runs(work, box=remote.env)


async def test_what_is_missing_on_the_remote_is_named(runs, remote):
    message = await runs.refusal(EnvUnavailable, box=f"{remote.env}/gone")
    assert f"cannot work in {remote.workdir}/gone" in message
    kind = remote.env.partition("@")[0]
    warned = any("after the queue" in text for text in runs.seen("notice", "text"))
    assert warned == (kind == "slurm")
    runs.write_settings(f"[plugins.{kind}]\npython = 'python2.1'")
    assert "has no python2.1" in await runs.refusal(EnvUnavailable, box=remote.env)
    await runs.refusal(CapabilityMissing, needs=LocalEnv, box=remote.env)


async def test_a_blocked_event_loop_loses_nothing(runs, remote, eventually):
    runs.write_settings("[plugins.ssh]\npatience = 2\n[plugins.slurm]\npatience = 2")

    async def work(box):
        script = "touch began; head -c 1000000 /dev/zero; until [ -e woke ]; do sleep 0.1; done"
        running = asyncio.create_task(box.exec(script))
        await eventually((remote.workdir / "began").exists)
        writing = asyncio.create_task(box.write("woke", bytes(2_000_000)))
        for _ in range(5):
            await asyncio.sleep(0)
        time.sleep(4)
        await writing
        return await running

    assert await runs(work, box=remote.env) == (0, "\0" * 1_000_000, "")


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stalled"])
@pytest.mark.real("claude")
async def test_a_dropped_connection_leaves_nothing_and_the_turn_is_retried(
    sealed, runs, remote, processes, eventually, fault
):
    sealed.require("claude")
    runs.write_settings(
        "retry_waits = [0, 1, 1]\n[plugins.ssh]\npatience = 3\n[plugins.slurm]\npatience = 3"
    )
    script = (
        "if [ -e pids ]; then ps -o stat=,args= -p $(tr ' ' , <pids) | sed /^Z/d >left; "
        "else setsid sleep 300 & echo $! $$ $PPID >pids; wait; fi"
    )

    async def work(agent, box):
        session = await agent.spawn()
        prompt = f"[[bash: {script}]] [[say: done]]"
        turn = asyncio.create_task(agent.run(prompt, session=session, env=box))
        await eventually(lambda: pids_in(remote.workdir / "pids"))
        client = processes.descendants(os.getpid(), {"ssh": "ssh", "slurm": "srun"}[box.backend])[0]
        os.kill(client, fault)
        assert await turn == "done"
        assert not processes.alive(client)

    await runs(work, cli="claude", box=remote.env)
    assert "was lost" in runs.seen("retrying", "error")[0]
    assert (remote.workdir / "left").read_text() == ""


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT], ids=["killed", "ctrl-c"])
async def test_nothing_outlives_hmz(sealed, remote, processes, eventually, ending):
    with start_hmz(sealed, remote.env) as hmz:
        try:
            remote_pids = await eventually(lambda: pids_in(remote.workdir / "pids"))
            local_pids = processes.descendants(hmz.pid)
            supervisor = processes.parent(processes.parent(remote_pids[1]))
            held = map(os.path.realpath, Path(f"/proc/{supervisor}/fd").iterdir())
            (root,) = filter(os.path.isdir, held)
            assert hmz.pid not in map(os.getpgid, processes.alive(*local_pids))
        finally:
            os.killpg(hmz.pid, ending)
    await eventually(lambda: not processes.alive(*remote_pids, *local_pids, supervisor))
    assert not os.path.exists(root)
    assert (remote.workdir / "wound-up").exists() == (ending == signal.SIGINT)
    if remote.env.startswith("slurm"):
        await eventually(lambda: not remote.jobs())


@pytest.mark.xdist_group("slurm")
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT], ids=["killed", "ctrl-c"])
async def test_a_queued_job_does_not_outlive_hmz(sealed, slurm, processes, eventually, ending):
    blocker = slurm.fill("plain")
    with start_hmz(sealed, "slurm@plain") as hmz:
        try:
            await eventually(lambda: "PENDING" in slurm.jobs("%T"))
            local_pids = processes.descendants(hmz.pid)
        finally:
            os.killpg(hmz.pid, ending)
    await eventually(lambda: slurm.jobs() == [blocker] and not processes.alive(*local_pids))


async def test_another_thread_can_end_every_process_while_the_loop_is_blocked(runs, remote):
    async def work(box):
        script = "setsid sleep 300 & echo $! $$ >pids.new; mv pids.new pids; wait"
        running = asyncio.create_task(box.exec(script))
        while not (pids := pids_in(remote.workdir / "pids")):
            await asyncio.sleep(0.02)
        processes = [psutil.Process(pid) for pid in pids]
        threading.Thread(target=workspace_of(box).machine.end_processes_threadsafe).start()
        assert not psutil.wait_procs(processes, timeout=30)[1]
        with pytest.raises(EnvConnectionError):
            await running
        assert await box.exec("echo back") == (0, "back\n", "")

    await runs(work, box=remote.env)
