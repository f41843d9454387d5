"""Processes that a flow starts itself, not through an environment."""

import signal
import sys
import textwrap

import pytest

pytestmark = pytest.mark.slow
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and setsid")

RUN = ("exec", "-f", "mine", "-a", "fake", "Go.")
# One child has left the session and ignores SIGTERM, and one has dropped its variables as well.
STUBBORN = "trap '' TERM; (setsid sleep 601 &); env -i /bin/sleep 602 & trap - TERM; wait"
START = f"""
import subprocess
subprocess.Popen(["sh", "-c", {STUBBORN!r}])
await asyncio.create_subprocess_exec("sleep", "603")
if os.fork() == 0:
    time.sleep(600)
    os._exit(0)
while not Path("go").exists():
    await asyncio.sleep(0.02)
"""
SYNCHRONOUS = """
import subprocess
from hmz.agents import AgentBase
from hmz.flows import flow
@flow
def run(agents: tuple[AgentBase], task):
    subprocess.run(["sh", "-c", ": > started; exec sleep 601"])
"""
FAR = """
from hmz.flows import *
class Envs(EnvCollection):
    box: Env
@flow(agents=AgentCollection, envs=Envs, params=FlowParams)
async def far(task, *, agents, envs, params, ctx): ...
"""
# Like an ssh that leaves a control master, it exits only once that is in a session of its own.
SSH = """#!/bin/sh
setsid sleep 601 </dev/null >/dev/null 2>&1 &
until [ "$(cat /proc/$!/comm)" = sleep ]; do sleep 0.05; done
exit 255
"""


def sleeps(user):
    commands = (process.info["cmdline"] or [""] for process in user.processes())
    return {command[1] for command in commands if command[0].endswith("sleep")}


@pytest.fixture(autouse=True)
def _kill_leftovers(user):
    yield
    for process in user.processes():
        process.kill()


@pytest.mark.parametrize("ending", [None, signal.SIGTERM, signal.SIGKILL])
@needs_linux
def test_children_end_with_the_run(user, ending):
    user.write_flow(START)
    hmz = user.start(*RUN)
    user.wait_until(lambda: sleeps(user) == {"601", "602", "603"})
    if ending is None:
        (user.sealed.project / "go").touch()
        assert hmz.wait(60) == 0
    else:
        hmz.send_signal(ending)
    user.wait_until(lambda: not user.processes(), 20)


@pytest.mark.parametrize("style", ["synchronous", "thread"])
def test_a_child_that_is_waited_for_ends_at_the_deadline(user, style):
    user.write_flow("""
        import subprocess
        command = ["sh", "-c", ": > started; exec sleep 601"]
        waits = [asyncio.to_thread(subprocess.run, command) for _ in range(40)]
        await asyncio.gather(*waits)
    """)
    if style == "synchronous":
        (user.sealed.project / ".hmz/flows/mine.py").write_text(SYNCHRONOUS)
    started = user.sealed.project / "started"
    # On a busy machine the deadline can come before the child has started.
    for seconds in (3, 12, 48):
        hmz = user.start(*RUN, "-p", f"budget.duration={seconds}s", "-p", "budget.graceful=false")
        assert hmz.wait(seconds + 30) == 3
        user.wait_until(lambda: not user.processes(), 20)
        if started.exists():
            break
    assert started.exists()


def test_a_child_gets_to_clean_up_and_one_that_opts_out_is_left_running(user):
    user.write_flow("""
        import subprocess
        subprocess.Popen(["sleep", "601"], env={**os.environ, "HMZ_RUN_MARK": ""})
        subprocess.Popen("trap 'echo > tidied' TERM; sleep 602 & echo > up; wait", shell=True)
        while not Path("up").exists():
            await asyncio.sleep(0.02)
    """)
    assert user.start(*RUN).wait(60) == 0
    assert sleeps(user) == {"601"}
    assert (user.sealed.project / "tidied").exists()


def test_a_run_inside_a_run_ends_only_its_own(user):
    through_sdk = "from hmz.sdk import Hmz; Hmz().run('mine', 'idle', {'agent': 'fake'}).run()"
    user.write_flow(f"""
        import subprocess
        from hmz.sdk import Hmz
        if task == "inner":
            subprocess.Popen(["sleep", "602"])
        if task != "Go.":
            return
        own = subprocess.Popen(["sleep", "601"])
        subprocess.run(["hmz", *{RUN[:-1]!r}, "inner"], check=True)
        subprocess.run([{sys.executable!r}, "-c", {through_sdk!r}], check=True)
        await asyncio.to_thread(Hmz().run("mine", "idle", {{"agent": "fake"}}).run)
        Path("done").touch()
        await asyncio.sleep(600)
    """)
    user.start(*RUN)
    user.wait_for_file("done")
    assert sleeps(user) == {"601"}


def test_a_process_that_does_run_after_run_is_cleaned_up_after_each(user):
    user.write_flow("import subprocess; subprocess.Popen(['sleep', task])")
    program = """
        import psutil
        from hmz.plugins import mark_process
        from hmz.sdk import Hmz
        mark_process()
        for task in ("601", "602"):
            Hmz().run("mine", task, {"agent": "fake"}).run()
            left = [one for one in psutil.Process().children() if one.status() != "zombie"]
            print(sum(one.name() == "sleep" for one in left))
    """
    done = user.sealed.run(sys.executable, "-c", textwrap.dedent(program))
    assert done.stdout.splitlines() == ["0", "0"], done.stderr


def test_a_program_that_uses_the_sdk_keeps_its_children(user):
    user.write_flow("pass")
    program = """
        import subprocess
        from hmz.sdk import Hmz
        quiet = subprocess.DEVNULL
        subprocess.Popen(["sleep", "601"], stdout=quiet, stderr=quiet)
        Hmz().run("mine", "Go.", {"agent": "fake"}).run()
    """
    assert user.sealed.run(sys.executable, "-c", textwrap.dedent(program)).returncode == 0
    assert sleeps(user) == {"601"}


@pytest.mark.parametrize(
    "call",
    [
        "await load('git+ssh://127.0.0.1/flows#any')(task, agents={}, envs={}, params={})",
        "await Hmz().run('far', task, envs={'box': 'ssh@127.0.0.1/tmp'})",
    ],
    ids=["git", "environment"],
)
@needs_linux
def test_a_master_that_hmzs_own_ssh_leaves_is_spared(user, tmp_path, call):
    (ssh := tmp_path / "ssh").write_text(SSH)
    ssh.chmod(0o755)
    user.sealed.export(PATH=f"{tmp_path}:{user.sealed.variables['PATH']}")
    user.write_flow(f"from hmz.sdk import Hmz; {call}")
    (user.sealed.project / ".hmz/flows/far.py").write_text(FAR)
    done = user.sealed.hmz(*RUN)
    assert sleeps(user) == {"601"}, done.stderr
