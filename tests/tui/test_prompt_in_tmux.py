import os
import re
import signal
import time
from contextlib import suppress

import psutil
import pytest

from hmz.sdk import Hmz

pytestmark = pytest.mark.real("tmux")


class Terminal:
    """A shell in a tmux server of its own, which has only the sealed variables."""

    def __init__(self, sealed):
        self._sealed = sealed
        self._tmux = sealed.require("tmux"), "-u", "-f", os.devnull, "-S", sealed.root / "tmux"
        self.tmux("new-session", "-d", "-x", "80", "-y", "24", "exec bash --norc")
        self.shell = psutil.Process(int(self.tmux("display", "-p", "#{pane_pid}")))

    def tmux(self, *arguments):
        return self._sealed.run(*self._tmux, *arguments).stdout

    def send(self, line):
        self.tmux("send-keys", "-l", line)
        self.tmux("send-keys", "Enter")

    def sees(self, text):
        until(lambda: text in self.tmux("capture-pane", "-p"), self)


def until(holds, terminal):
    deadline = time.monotonic() + 90
    while not holds():
        assert time.monotonic() < deadline, terminal.tmux("capture-pane", "-p")
        time.sleep(0.1)


def are_gone(processes):
    try:
        return all(not one.is_running() or one.status() == "zombie" for one in processes)
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def terminal(sealed):
    made = Terminal(sealed)
    yield made
    made.tmux("kill-server")


@pytest.mark.real("claude")
def test_a_chat_with_claude_from_start_to_quit(sealed, terminal):
    sealed.require("claude")
    terminal.send("stty -g > before; hmz; echo status $?; stty -g > after")
    terminal.sees("chat with claude")
    terminal.send("[[bash: echo hi > made]] [[say: It is written.]]")
    terminal.sees("● It is written.")
    assert (sealed.project / "made").read_text() == "hi\n"

    terminal.tmux("resize-window", "-x", "120", "-y", "30")
    terminal.sees("─" * 120)
    terminal.sees("waits for you")
    terminal.send("[[bash: touch begun; sleep 600]]")
    until((sealed.project / "begun").exists, terminal)
    terminal.send("also this")
    terminal.sees("was steered: also this")
    started = terminal.shell.children(recursive=True)
    assert any(one.name() == "sleep" for one in started)

    terminal.send("/exit")
    terminal.sees("Leave it going")
    terminal.tmux("send-keys", "Down", "Enter")
    terminal.sees("status 0")
    terminal.sees("chat stopped")
    until(lambda: are_gone(started), terminal)
    assert (sealed.project / "before").read_text() == (sealed.project / "after").read_text()
    assert (
        terminal.tmux("display", "-p", "#{alternate_on}#{mouse_any_flag}#{cursor_flag}") == "001\n"
    )


@pytest.mark.parametrize("ending", ["terminated", "closed"])
def test_a_signal_or_a_closed_terminal_stops_the_run(sealed, terminal, write_flow, ending):
    body = """
    os.system("echo from a child; read line")
    await agent.run("[[bash: touch begun; sleep 600]]", session=await agent.spawn())
    """
    write_flow("noisy", body)
    terminal.send("NO_COLOR=1 hmz -a fake; echo status $?")
    terminal.sees("chat with fake")
    terminal.send("$noisy go")
    until((sealed.project / "begun").exists, terminal)
    terminal.sees("\nfrom a child\n")
    assert not re.search(r"\x1b\[(\d+;)*([349][0-8])[;m]", terminal.tmux("capture-pane", "-ep"))
    started = terminal.shell.children(recursive=True)
    if ending == "closed":
        terminal.tmux("kill-server")
    else:
        terminal.shell.children()[0].send_signal(signal.SIGTERM)
        terminal.sees("status 143")
    until(lambda: are_gone(started), terminal)
    assert Hmz().runs.get("last").status == "stopped"


@pytest.mark.parametrize("ending", ["quit", "killed"])
def test_what_a_flow_started_does_not_outlive_the_prompt(sealed, terminal, write_flow, ending):
    body = """
    os.system("setsid sleep 600 & echo $! > child")
    print("it is started")
    await asyncio.Event().wait()
    """
    write_flow("parent", body)
    terminal.send("hmz -a fake; echo status $?")
    terminal.sees("chat with fake")
    terminal.send("$parent go")
    terminal.sees("it is started")
    child = psutil.Process(int((sealed.project / "child").read_text()))
    try:
        if ending == "killed":
            terminal.shell.children()[0].kill()
        else:
            sealed.hmz("runs", "stop").check_returncode()
            terminal.sees("parent was stopped")
            terminal.send("/exit")
            terminal.sees("status 0")
        until(lambda: are_gone([child]), terminal)
    finally:
        with suppress(psutil.NoSuchProcess):
            child.kill()


def test_a_flow_that_never_unwinds_cannot_keep_the_prompt_open(sealed, terminal, write_flow):
    body = """
    turn = agent.run("[[bash: touch begun; sleep 600]]", session=await agent.spawn())
    task = asyncio.create_task(turn)
    while not os.path.exists("begun"):
        await asyncio.sleep(0.05)
    print("stuck now")
    threading.Event().wait()
    """
    write_flow("stuck", body)
    terminal.send("hmz -a fake; echo status $?")
    terminal.sees("chat with fake")
    terminal.send("$stuck go")
    terminal.sees("stuck now")
    started = terminal.shell.children(recursive=True)
    terminal.send("/exit")
    terminal.sees("Leave it going")
    terminal.tmux("send-keys", "C-d")
    terminal.sees("quits without waiting")
    terminal.tmux("send-keys", "C-c")
    terminal.sees("status 1")
    until(lambda: are_gone(started), terminal)


@pytest.mark.parametrize("ending", ["answered", "stopped"])
def test_a_run_that_is_left_going_outlives_the_terminal(sealed, terminal, write_flow, ending):
    body = """
    task = "[[bash: touch begun; until test -e go; do sleep 0.1; done]]"
    await agent.run(task, session=await agent.spawn())
    print("still recorded")
    return await human.run("Merge it?", session=await human.spawn())
    """
    write_flow("long", body)
    terminal.send("hmz -a fake; echo status $?")
    terminal.sees("chat with fake")
    terminal.send("$long go")
    until((sealed.project / "begun").exists, terminal)
    started = terminal.shell.children(recursive=True)
    terminal.tmux("send-keys", "C-d")
    terminal.sees("Leave it going")
    terminal.tmux("send-keys", "Enter")
    terminal.sees("with a ceiling of $20.00")
    terminal.sees("status 0")
    terminal.tmux("new-window", "exec bash --norc")
    terminal.tmux("kill-window", "-t", "0")
    until(lambda: are_gone([terminal.shell]), terminal)

    (sealed.project / "go").touch()
    terminal.send("hmz attach; echo status $?")
    terminal.sees("still recorded")
    terminal.sees("? Merge it?")
    if ending == "answered":
        terminal.send("yes")
        terminal.sees("long finished")
    else:
        terminal.send("/exit")
        terminal.sees("To come back to it")
        terminal.sees("status 0")
        sealed.hmz("runs", "stop").check_returncode()
    until(lambda: are_gone(started), terminal)
    run = Hmz().runs.get("last")
    assert (run.status, run.result) == (
        ("done", "yes") if ending == "answered" else ("stopped", None)
    )
