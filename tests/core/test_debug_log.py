import asyncio
import logging
import os
import re
import stat
from pathlib import Path

import pytest

from hmz.sdk import Hmz

LOGGING = "import logging\nlog = logging.getLogger('hmz.walrus')"
EXEC = ("exec", "-f", "noisy", "-a", "fake")


def logs():
    return sorted(Path(os.environ["HMZ_HOME"], "runs").glob("*.log"))


@pytest.fixture
def broken_plugin(tmp_path):
    """Return the variables under which a plugin that fails to import is installed."""
    metadata = tmp_path / "site" / "hmz_walrus-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: hmz-walrus\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[hmz]\nwalrus = hmz_walrus\n")
    (metadata.parent / "hmz_walrus.py").write_text("tusks = 1 / 0\n")
    return {"PYTHONPATH": str(metadata.parent)}


def test_nothing_is_logged_by_default(write_flow, hmz_process, broken_plugin):
    write_flow("noisy", "log.error('a tusk broke')", top=LOGGING)
    done = hmz_process(*EXEC, "go", HMZ_DEBUG="0", **broken_plugin)
    assert (done.returncode, done.stderr, logs()) == (0, "", [])


@pytest.mark.parametrize(("flags", "variables"), [(["--debug"], {}), ([], {"HMZ_DEBUG": "1"})])
def test_the_log_is_private_named_and_beside_the_record(write_flow, hmz_process, flags, variables):
    top = f"{LOGGING}\nlogging.basicConfig(level=logging.DEBUG)"
    write_flow("noisy", "log.debug('a tusk \\x1b[2Jbroke')\nraise KeyError('ice')", top=top)
    done = hmz_process(*EXEC, *flags, "go", **variables)
    (log,) = logs()
    assert f"writing the debug log to {log}" in done.stdout
    assert log.with_suffix(".jsonl").exists()
    assert stat.S_IMODE(log.stat().st_mode) == 0o600
    assert "DEBUG hmz.walrus: a tusk broke\n" in log.read_text()
    assert "KeyError: 'ice'" in log.read_text()
    assert "hmz.walrus" not in done.stderr


def test_a_broken_plugins_traceback_is_logged_even_if_the_run_is_refused(
    write_flow, hmz_process, hmz, broken_plugin
):
    write_flow("noisy")
    done = hmz_process("exec", "-f", "noisy", "-a", "walrus", "--debug", "go", **broken_plugin)
    (log,) = logs()
    assert (done.returncode, str(log) in done.stdout) == (2, True)
    assert "tusks = 1 / 0" in log.read_text()

    hmz("runs", "prune")
    assert logs() == [log]
    hmz("runs", "prune", "--older-than", "0")
    assert logs() == []


def test_a_command_without_a_run_logs_to_stderr(hmz_process, broken_plugin):
    assert "tusks = 1 / 0" in hmz_process("plugins", HMZ_DEBUG="1", **broken_plugin).stderr


@pytest.mark.parametrize(
    ("line", "secret"),
    [
        ("the account's is hunter2-hunter2", "hunter2-hunter2"),
        ("the shell's is walrus-in-the-env", "walrus-in-the-env"),
        ('{"accessToken": "abc123", "input_tokens": 5}', "abc123"),
        (r'{"output":"{\"refresh_token\":\"abc123\"}"}', "abc123"),
        ('{"headers":{"x-api-key":"abc123"}}', "abc123"),
        ('{"OPENAI_KEY":"abc123"}', "abc123"),
        ('{"env":[{"name":"API_KEY","value":"abc123"}]}', "abc123"),
        (r'{"password":"a\"bc123", "input_tokens": 5}', "bc123"),
        (r'{"text":"{\"password\":\"a\\\"bc123\"}", "input_tokens": 5}', "bc123"),
        (r'"one\nbearer abc123abc123"', "abc123abc123"),
        ('{"env":{"GITHUB_PAT":"abc123"}, "input_tokens": 5}', "abc123"),
        ("export GH_TOKEN=abc123", "abc123"),
        ("hunter2\x1b[0m-hunter2", "hunter2-hunter2"),
        (r'"{\"pem\":\"first line\\nsecond line\"}"', "second line"),
        ("curl -H 'Authorization: Bearer abc123abc123'", "abc123abc123"),
        ("GET ws://127.0.0.1/ws?token=abc123&v=1", "abc123"),
        ("fetching https://me:abc123@example.com/flows", "abc123"),
        (r'"cat key\nsk-ant-made-up-0123456789"', "made-up"),
        ("eyJhbGciOiJub25lIn0.eyJzdWIiOiJtZSJ9.c2ln", "eyJzdWIi"),
    ],
)
def test_secrets_are_redacted(write_flow, write_settings, hmz, monkeypatch, line, secret):
    monkeypatch.setenv("WALRUS_API_KEY", "walrus-in-the-env")
    monkeypatch.setenv("WALRUS_PRIVATE_KEY", "first line\nsecond line")
    write_settings('[accounts.work]\nANYTHING = "hunter2-hunter2"')
    write_flow("noisy", f"log.debug('%s', {line!r})", top=LOGGING)
    hmz(*EXEC, "--debug", "go")
    (logged,) = re.findall("hmz.walrus: (.*)", logs()[0].read_text())
    assert secret not in logged
    assert "[secret" in logged or logged == "fetching https://example.com/flows"
    assert ("input_tokens" in line) == ('"input_tokens": 5' in logged)


def test_events_are_redacted_too_and_a_caught_error_keeps_its_traceback(write_flow, hmz):
    write_flow("inner", "tusks = 1 / 0")
    body = """
        await agent.run('[[tool: Login {"password": "abc123"}]]', session=await agent.spawn())
        with contextlib.suppress(ZeroDivisionError):
            await load("inner")(task, agents=agents, envs={}, params={})
    """
    write_flow("noisy", body, top="import contextlib")
    assert hmz(*EXEC, "--debug", "go")[0] == 0
    text = logs()[0].read_text()
    assert ('{"password": "[secret]"}' in text, "abc123" in text) == (True, False)
    assert "tusks = 1 / 0" in text
    assert '"type": "run_ended"' in text


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_log_that_cannot_be_written_is_one_warning(write_flow, hmz):
    write_flow("noisy", "assert ctx.resumed", options="resumable=True")
    hmz(*EXEC, "--debug", "go")
    (log,) = logs()
    log.unlink()
    log.symlink_to("/dev/full")
    status, stdout, stderr = hmz("resume")
    assert (status, stdout.count("cannot write the debug log"), stderr) == (0, 1, "")


def test_a_resumed_run_keeps_logging_and_pruning_removes_the_log(write_flow, hmz):
    body = "log.info('resumed: %s', ctx.resumed)\nassert ctx.resumed"
    write_flow("noisy", body, top=LOGGING, options="resumable=True")
    assert (hmz(*EXEC, "--debug", "go")[0], hmz("resume")[0]) == (1, 0)
    assert re.findall("resumed: (True|False)\n", logs()[0].read_text()) == ["False", "True"]
    hmz("runs", "prune", "--older-than", "0")
    assert logs() == []


async def test_concurrent_runs_keep_their_logs_apart_and_restore_the_logger(write_flow):
    write_flow("noisy", "await asyncio.sleep(0.1)\nlog.info('task %s', task)", top=LOGGING)
    runs = {task: Hmz().run("noisy", task, ["fake"], debug=task != "c") for task in "abc"}
    await asyncio.gather(*runs.values())
    found = {log.stem: re.findall("walrus: task (.)", log.read_text()) for log in logs()}
    assert found == {runs["a"].id: ["a"], runs["b"].id: ["b"]}
    logger = logging.getLogger("hmz")
    assert (logger.level, logger.propagate, len(logger.handlers)) == (logging.NOTSET, True, 1)
