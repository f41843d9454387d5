"""Stops and deadlines hold for a flow that blocks the event loop, or swallows its cancellation."""

import json
import os
import signal
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

pytestmark = pytest.mark.slow
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

RUN = ("exec", "-f", "mine", "-a", "fake", "--json", "Go.")
HARD_DEADLINE = ("-p", "budget.duration=2s,budget.graceful=false")
PRELUDE = """
import subprocess
from concurrent.futures import ThreadPoolExecutor
WAIT = "trap '' TERM; touch blocked; sleep 601; true"
def mark():
    Path("blocked").touch()
async def start_an_agent():
    task = asyncio.create_task(turn("[[bash: touch working; sleep 602]]"))
    while not Path("working").exists():
        await asyncio.sleep(0.02)
    return task
"""
BLOCKS = {
    "subprocess.run": "subprocess.run(WAIT, shell=True, check=True, capture_output=True)",
    "os.system": "os.system(WAIT)",
    "a pipe": "with subprocess.Popen(WAIT, shell=True, stdout=-1) as child: child.stdout.read()",
    "a pool": "with ThreadPoolExecutor() as pool: pool.submit(os.system, WAIT).result()",
    "time.sleep": "mark(); time.sleep(600)",
    "a busy loop": "mark(); sum(1 for _ in iter(int, 1))",
    "state writes": "mark(); any(ctx.state.update(n=n) for n in range(10**12))",
}
SWALLOWS = {
    "awaiting": "await asyncio.sleep(600)",
    "blocking": "subprocess.run(['sleep', '601'])",
}
SYNCHRONOUS = """
import subprocess
from hmz.agents import AgentBase
from hmz.flows import flow
@flow
def run(agents: tuple[AgentBase], task):
    while True:
        try:
            subprocess.run("touch blocked; sleep 601", shell=True)
        except BaseException:
            pass
"""
HOST = """
import asyncio, subprocess, threading
from hmz.sdk import Hmz
quiet = subprocess.DEVNULL
subprocess.Popen(["sleep", "603"], stdout=quiet, stderr=quiet)
run = Hmz().run("mine", "Go.", ["fake"])
async def awaited():
    await run
def on_a_thread():
    (thread := threading.Thread(target=run.run)).start()
    thread.join()
try:
    {start}
finally:
    print(run.status)
"""


def write(user, body):
    user.write_flow(PRELUDE + textwrap.dedent(body))


def sleeps(user):
    commands = (process.info["cmdline"] or [""] for process in user.processes())
    return {command[1] for command in commands if command[0].endswith("sleep")}


def ending_of(user, hmz):
    """Return the exit status and the events, once the record is whole and nothing is left."""
    stdout, stderr = hmz.communicate(timeout=90)
    events = [json.loads(line) for line in stdout.splitlines()]
    (record,) = (user.sealed.hmz_home / "runs").iterdir()
    assert json.loads(record.read_text().splitlines()[-1]) == events[-1]
    assert (events[-1]["type"], "Traceback" in stderr) == ("run_ended", False), stderr
    user.wait_until(lambda: not user.processes(), 20)
    return hmz.returncode, events


def terminate_once_blocked(user):
    hmz = user.start(*RUN)
    user.wait_for_file("blocked")
    hmz.terminate()
    return hmz


@pytest.fixture(autouse=True)
def _kill_leftovers(user):
    yield
    for process in user.processes():
        process.kill()


@pytest.mark.parametrize("block", BLOCKS)
@needs_linux
def test_sigterm_interrupts_it_and_its_cleanup_runs_whole(user, block):
    write(
        user,
        f"""
        try:
            {BLOCKS[block]}
        finally:
            await asyncio.sleep(0.01)
            subprocess.run("sleep 1; touch unwound", shell=True)
        """,
    )
    assert ending_of(user, terminate_once_blocked(user))[0] == 128 + signal.SIGTERM
    assert (user.sealed.project / "unwound").exists()


@pytest.mark.parametrize(
    "body",
    [
        "await start_an_agent()\nsubprocess.run(['sleep', '601'])",
        "async def one(): time.sleep(600)\nawait asyncio.gather(one(), one(), one())",
        "try:\n    time.sleep(600)\nexcept BaseException:\n    raise SystemExit(0)",
    ],
    ids=["a process", "several tasks", "exiting"],
)
def test_a_hard_deadline_ends_it(user, body):
    write(user, body)
    assert ending_of(user, user.start(*RUN, *HARD_DEADLINE))[0] == 3


def test_a_called_flows_deadline_ends_only_that_call(user):
    write(
        user,
        """
        if task == "inner":
            subprocess.run(["sleep", "601"])
        own = subprocess.Popen(["sleep", "603"])
        try:
            budget = Budget(duration=1, graceful=False)
            await mine("inner", agents=agents, envs=envs, params={}, budget=budget)
        except DurationExceeded:
            return [await turn("[[say: on]]"), own.poll()]
        """,
    )
    status, events = ending_of(user, user.start(*RUN))
    assert (status, events[-1]["result"]) == (0, ["on", None])


@pytest.mark.parametrize("cleanup", ["time.sleep(0.02)", "await asyncio.sleep(0.02)"])
def test_an_agent_ends_while_the_flow_is_still_unwinding(user, cleanup):
    write(
        user,
        f"""
        working = await start_an_agent()
        try:
            mark()
            await asyncio.sleep(600)
        finally:
            while not Path("go").exists():
                {cleanup}
            await asyncio.gather(working, return_exceptions=True)
        """,
    )
    hmz = terminate_once_blocked(user)
    user.wait_until(lambda: not sleeps(user), 30)
    (user.sealed.project / "go").touch()
    assert ending_of(user, hmz)[0] == 128 + signal.SIGTERM


@pytest.mark.parametrize("swallowed", SWALLOWS)
@pytest.mark.parametrize("ending", ["SIGTERM", "a graceful deadline"])
def test_a_flow_that_swallows_everything_has_only_its_time_to_unwind(user, swallowed, ending):
    user.write_settings('unwind = "1s"')
    write(
        user,
        f"""
        while True:
            try:
                mark()
                {SWALLOWS[swallowed]}
            except BaseException:
                pass
        """,
    )
    if ending == "SIGTERM":
        hmz, expected = terminate_once_blocked(user), 128 + signal.SIGTERM
    else:
        hmz, expected = user.start(*RUN, "-p", "budget.duration=2s"), 3
    status, events = ending_of(user, hmz)
    assert status == expected
    assert any("the run ends without it" in event.get("text", "") for event in events)


def test_a_synchronous_flow_that_swallows_everything_leaves_nothing_running(user):
    write(user, "pass")
    (user.sealed.project / ".hmz/flows/mine.py").write_text(SYNCHRONOUS)
    assert ending_of(user, terminate_once_blocked(user))[0] == 128 + signal.SIGTERM


def test_a_signal_to_a_fork_does_not_stop_the_run(user):
    write(
        user,
        """
        import multiprocessing
        worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
        worker.start()
        worker.terminate()
        worker.join()
        time.sleep(1.5)
        """,
    )
    assert ending_of(user, user.start(*RUN))[0] == 0


@pytest.mark.parametrize(
    ("start", "block"),
    [("asyncio.run(awaited())", "os.system"), ("on_a_thread()", "subprocess.run")],
)
@needs_linux
def test_runs_stop_ends_what_an_embedded_run_waits_for_and_nothing_of_its_hosts(user, start, block):
    write(user, f"await start_an_agent()\n{BLOCKS[block]}")
    with ThreadPoolExecutor() as pool:
        host = pool.submit(user.sealed.run, sys.executable, "-c", HOST.format(start=start))
        user.wait_for_file("blocked")
        assert " stopped " in user.sealed.hmz("runs", "stop").stdout
    assert (host.result().stdout, sleeps(user)) == ("stopped\n", {"603"})


def test_a_run_whose_thread_cannot_be_woken_still_ends_its_agents_and_its_record(user):
    user.write_settings('unwind = "1s"')
    write(user, "await start_an_agent()\nmark()\nopen('fifo').read()")
    os.mkfifo(fifo := user.sealed.project / "fifo")
    with ThreadPoolExecutor() as pool:
        program = HOST.format(start="on_a_thread()")
        host = pool.submit(user.sealed.run, sys.executable, "-c", program)
        user.wait_for_file("blocked")
        try:
            assert " stopped " in user.sealed.hmz("runs", "stop").stdout
            user.wait_until(lambda: sleeps(user) == {"603"}, 30)
        finally:
            fifo.write_text("")
    assert host.result().stdout == "stopped\n"
