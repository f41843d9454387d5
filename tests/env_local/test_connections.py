"""Tests a supervisor that is started through a launch command, as on a remote machine."""

import ast
import asyncio
import os
import shlex
import signal
import sys
from pathlib import Path

import pytest

from hmz.flows.errors import EnvConnectionError
from hmz_env_local import SupervisedMachine, _supervisor

_DETACH = "import os, sys; os.setsid(); os.execvp(sys.argv[1], sys.argv[1:])"
IN_NEW_SESSION = shlex.join([sys.executable, "-c", _DETACH])


class ShellMachine(SupervisedMachine):
    """A machine that passes the command to a shell as one string, as ssh does."""

    def __init__(self, script, **options):
        super().__init__("the box", **options)
        self.script = script

    async def launch_command(self, python_arguments):
        python = shlex.join([sys.executable, *python_arguments])
        return ["sh", "-c", self.script.replace("PYTHON", python)]


@pytest.fixture
async def shell_machine(variables):
    machines = []

    def make(script, **options):
        machines.append(ShellMachine(script, launch_variables=variables, **options))
        return machines[-1]

    yield make
    for machine in machines:
        await machine.aclose()


async def test_the_handshake_succeeds_after_a_banner(shell_machine, variables):
    machine = shell_machine("yes Welcome | head -c 200000; echo noise >&2; FAR=1 PYTHON")
    await machine.connect()
    assert (machine.home, machine.variables["FAR"]) == (variables["HOME"], "1")
    assert (await machine.run("echo $FAR", cwd=machine.run_folder)).stdout == b"1\n"
    await machine.aclose()
    assert not os.path.exists(machine.run_folder)


async def test_a_launch_that_fails_says_why_each_time(shell_machine):
    machine = shell_machine("echo no route >&2; exit 255")
    for _ in range(2):
        with pytest.raises(EnvConnectionError, match=r"the box.*no route"):
            await machine.connect()


async def test_a_launch_that_never_responds_times_out(shell_machine):
    with pytest.raises(EnvConnectionError, match="has not answered"):
        await shell_machine("exec sleep 300", patience=0.2).connect()


@pytest.mark.slow
async def test_both_ends_drop_a_silent_connection(shell_machine, processes, eventually, tmp_path):
    # The first cat outlives the launch command and keeps the pipe open, like a dead network.
    pid_file = tmp_path / "relay"
    machine = shell_machine(
        f"{IN_NEW_SESSION} sh -c 'echo $$ >{pid_file}; exec cat' | {IN_NEW_SESSION} PYTHON | cat",
        patience=3,
        launch_patience=60,
    )
    process, *pids = await processes.start_with_orphan(machine)
    await asyncio.sleep(4)
    assert all(map(processes.is_alive, pids))
    supervisor, relay = await processes.supervisor(machine), int(pid_file.read_text())
    os.kill(relay, signal.SIGSTOP)
    os.kill(supervisor, signal.SIGSTOP)
    try:
        with pytest.raises(EnvConnectionError, match="has not answered"):
            await process.wait()
        await machine.write(f"{machine.run_folder}/new", b"kept")
    finally:
        os.kill(supervisor, signal.SIGCONT)
    try:
        await eventually(lambda: not processes.is_alive(supervisor))
    finally:
        os.kill(relay, signal.SIGKILL)
    assert not any(map(processes.is_alive, pids))
    assert await machine.read(f"{machine.run_folder}/new") == b"kept"


def test_the_supervisor_needs_only_a_bare_python_3_8():
    for file in Path(_supervisor.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(), feature_version=(3, 8))):
            if isinstance(node, ast.Import):
                assert {alias.name for alias in node.names} <= sys.stdlib_module_names
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                assert node.module.partition(".")[0] in sys.stdlib_module_names
