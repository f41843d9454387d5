import logging
import os
import signal

import pytest

from hmz.flows.errors import EnvConnectionError, EnvFileNotFound


@pytest.fixture(autouse=True)
def debug_log(caplog):
    caplog.set_level(logging.DEBUG, "hmz.env")


async def test_a_process_is_logged_without_its_arguments_or_variables(machine, tmp_path, caplog):
    argv = ["sh", "-c", "exit 3", "secret-argument"]
    await machine.run(argv, cwd=str(tmp_path), variables={"TOKEN": "secret-value"})
    assert f"starting process 0: sh in {tmp_path}" in caplog.messages
    assert f"process 0 exited with status 3: sh in {tmp_path}" in caplog.messages
    assert "secret-" not in caplog.text


async def test_a_failed_start_is_logged_with_its_cause(machine, caplog):
    with pytest.raises(EnvFileNotFound):
        await machine.start(["missing"], cwd="/")
    assert "could not start missing in /: cannot run missing: it is not on PATH" in caplog.messages


async def test_a_lost_connection_is_logged_with_its_processes(machine, processes, caplog):
    process = await machine.start(["sleep", "300"], cwd="/")
    os.kill(await processes.supervisor(machine), signal.SIGKILL)
    with pytest.raises(EnvConnectionError):
        await process.wait()
    assert "the connection to this machine has closed; stderr: ''" in caplog.messages
    assert "process 0 was lost with its connection: sleep in /" in caplog.messages
