"""How hmz handles signals, pipes, terminals and a full disk, on the fake agent."""

import os
import pty
import re
import resource
import signal
import subprocess
import sys

import pytest

from hmz.plugins import limits

MINE = ("exec", "-f", "mine", "-a", "fake")
UNLIMITED = ("-p", "budget.cost=inf")
DEAF = """\
from hmz.flows import *
class Folder(LocalEnv, ShellEnvMixin): ...
class Envs(EnvCollection):
    folder: Folder
@flow(agents=AgentCollection, envs=Envs, params=FlowParams)
async def deaf(task, *, agents, envs, params, ctx):
    while True:
        try:
            await envs["folder"].exec(["sleep", "600"])
        except:
            pass
"""


def test_a_second_ctrl_c_ends_a_flow_that_will_not_unwind(user):
    user.write_flow("""
        try:
            await turn("[[bash: touch working; sleep 600]]")
        finally:
            Path("unwinding").touch()
            time.sleep(600)
    """)
    process = user.start(*MINE, "go")
    for stage in ("working", "unwinding"):
        user.wait_for_file(stage)
        process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130
    assert user.events("runs", "show", "last")[1][0]["status"] == "stopped"
    user.wait_until(lambda: not user.processes())


@pytest.mark.parametrize("catching", ["Exception", "BaseException"])
def test_ctrl_c_stops_a_flow_that_swallows_everything(user, catching):
    user.write_flow(f"""
        while True:
            try:
                await turn("[[bash: touch working; sleep 600]]")
            except {catching}:
                pass
    """)
    process = user.start(*MINE, "go")
    user.wait_for_file("working")
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130


def test_a_signal_that_the_parent_left_blocked_still_stops_the_run(user):
    user.write_flow("Path('working').touch()\nawait asyncio.sleep(600)")
    process = user.start(
        *MINE, "go", preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    )
    user.wait_for_file("working")
    process.terminate()
    assert process.wait(30) == 143


def test_ctrl_c_stops_a_synchronous_flow_in_its_sleep(user):
    (user.sealed.project / "sleepy.py").write_text(
        "import time\nfrom hmz.agents import AgentBase\nfrom hmz.flows import flow\n@flow\n"
        "def run(agents: tuple[AgentBase], task):\n    open('asleep', 'w')\n    time.sleep(600)\n"
    )
    process = user.start("exec", "-f", "sleepy.py", "-a", "fake", "go")
    user.wait_for_file("asleep")
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130


@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_a_closed_pipe_ends_the_run_cleanly(user, flags):
    user.write_flow("try:\n    while True: await turn()\nfinally:\n    Path('unwound').touch()")
    process = user.start(*MINE, *UNLIMITED, *flags, "go")
    process.stdout.readline()
    process.stdout.close()
    assert (process.wait(30), process.stderr.read()) == (141, "")
    assert (user.sealed.project / "unwound").exists()
    process.stdout = None


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGINT])
def test_a_signal_gives_the_status_even_if_the_reader_went_with_it(user, number):
    user.write_flow("Path('working').touch()\nawait asyncio.sleep(600)")
    process = user.start(*MINE, "--json", "go")
    user.wait_for_file("working")
    process.stdout.close()
    process.stdout = None
    process.send_signal(number)
    assert process.wait(30) == 128 + number


def test_a_flow_that_swallows_its_deadline_and_takes_no_turns_is_given_up_on(user):
    user.write_settings("unwind = 0.2")
    (user.sealed.project / "deaf.py").write_text(DEAF)
    done = user.sealed.hmz("exec", "-f", "deaf.py", "-p", "budget.duration=2s", "go", timeout=60)
    assert (done.returncode, "does it catch BaseException?" in done.stdout) == (3, True)
    user.wait_until(lambda: not user.processes())


def test_runs_stop_ends_a_run_in_another_process(user):
    user.write_flow("await turn('[[bash: touch working; sleep 600]]')")
    process = user.start(*MINE, "go")
    user.wait_for_file("working")
    live = user.events("runs", "list")[1][0][0]["id"]
    follower = user.start("runs", "show", live, "--follow")
    assert user.sealed.hmz("exec", "-f", "goal", "-a", "fake", "a newer run").returncode == 0
    assert " stopped " in user.sealed.hmz("runs", "stop").stdout
    assert process.wait(30) == 143
    assert "mine was stopped" in follower.communicate(timeout=30)[0]
    assert "no run is running" in user.sealed.hmz("runs", "stop").stderr


def test_a_full_disk_stops_the_run_and_it_resumes_once_there_is_room(user):
    user.write_flow("""
        while (count := ctx.state.get("count", 0)) < 300:
            try:
                await turn()
                ctx.state["count"] = count + 1
                print("saved", count + 1)
            except Exception:
                pass
    """)
    process = user.start(
        *MINE, "go", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (99_999,) * 2)
    )
    stdout, stderr = process.communicate(timeout=60)
    assert (process.returncode, stderr.count("\n")) == (1, 1)
    assert "cannot write the run's record" in stderr
    status, events = user.events("resume")
    printed = [event["text"] for event in events if event["type"] == "printed"]
    assert (status, printed[0]) == (0, f"saved {stdout.count('saved') + 1}")


def test_json_holds_only_events_and_the_task_may_come_from_stdin(user):
    user.write_flow("""
        print("mine", end="")
        os.system("echo from a child")
        return {"task": task, "odd": {float("nan")}}
    """)
    status, events = user.events(*MINE, "-", input="\ufeffone\r\ntwo")
    assert all({"type", "at", "run"} <= event.keys() for event in events)
    assert [event["text"] for event in events if event["type"] == "printed"] == ["mine"]
    last = events[-1]
    assert (status, last["type"], last["result"]) == (
        0,
        "run_ended",
        {"task": "one\ntwo", "odd": ["NaN"]},
    )
    assert user.events("runs", "show", last["run"])[1][0]["usage"] == last["usage"]
    status, events = user.events(*MINE, "-", input="x" * (limits.TASK_BYTES + 1))
    assert (status, events[-1]["status"], "16 MiB" in events[-1]["error"]) == (2, "refused", True)


def test_on_a_terminal_there_is_a_live_line_and_a_person(user):
    ours, theirs = pty.openpty()
    user.sealed.export(TERM="xterm")
    name = os.ttyname(theirs)
    user.start(
        *("exec", "-f", "chat", "-a", "fake", "-p", "budget.cost=1", "[[say: first]]"),
        stdin=theirs,
        stdout=theirs,
        preexec_fn=lambda: os.close(os.open(name, os.O_RDWR)),
    )
    screen = ""
    for shown, typed in (("> ", b"[[say: sec]] \n"), ("● sec", b"\x04"), ("chat finished", b"")):
        while shown not in screen:
            screen += os.read(ours, 4096).decode(errors="ignore")
        os.write(ours, typed)
    os.close(ours)
    os.close(theirs)
    assert re.search(r"… chat · \d+s · \$0.0002 of \$1.00", screen)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_memory_is_flat_over_a_hundred_thousand_turns(user):
    user.write_flow("""
        import psutil
        sizes = []
        for count in range(100_000):
            await turn()
            ctx.state["count"] = count
            if count in (10_000, 99_999):
                sizes.append(psutil.Process().memory_info().rss)
        Path("growth").write_text(str(sizes[1] - sizes[0]))
    """)
    process = user.start(*MINE, *UNLIMITED, "go", stdout=subprocess.DEVNULL)
    assert process.wait() == 0
    assert int((user.sealed.project / "growth").read_text()) < 3 * limits.MIB
    for record in (user.sealed.hmz_home / "runs").iterdir():
        record.unlink()


KILLER = """
import os, random, signal, time
from hmz.sdk import Hmz

seeded, acknowledged = random.Random(4), -1
for point in range(100):
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        os.dup2(writer, 99)
        first = Hmz().run("mine", "go", ["fake"], params=["budget.cost=inf"])
        (Hmz().resume() if point else first).run()
    os.close(writer)
    with open(reader) as said:
        found = int(said.readline())
        assert acknowledged <= found <= acknowledged + 1, (point, acknowledged, found)
        found = int(said.readline())
        time.sleep(seeded.uniform(0, 0.01))
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        acknowledged = int([found, *said.read().split()][-1])
print(acknowledged)
"""


@pytest.mark.slow
def test_no_acknowledged_write_is_lost_at_a_hundred_seeded_kills(user):
    user.write_flow("""
        count = ctx.state.get("count", [-1])[0]
        while True:
            os.write(99, b"%d\\n" % count)
            await turn()
            count += 1
            ctx.state["count"] = [count, "x" * (count % 7 * 3000)]
    """)
    done = user.sealed.run(sys.executable, "-c", KILLER, timeout=280)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) > 100


def test_neither_a_paused_reader_nor_a_busy_thread_holds_up_a_deadline(user):
    user.write_flow("""
        try:
            print("x" * 500_000)
            await asyncio.to_thread(time.sleep, 600)
        finally:
            Path("unwound").touch()
    """)
    process = user.start(*MINE, "-p", "budget.duration=2s", "go")
    user.wait_for_file("unwound")
    assert (process.communicate(timeout=60)[0].count("x" * 1000), process.returncode) == (500, 3)
