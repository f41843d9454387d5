import json
import os
import re
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from hmz.sdk import Hmz
from hmz_testkit.probe import probe
from hmz_testkit.sealed import CliSetup


@pytest.fixture
def install(sealed):
    """Put shell scripts first on PATH."""

    def install(**scripts):
        folder = sealed.root / "bin"
        folder.mkdir()
        for name, script in scripts.items():
            (folder / name).write_text(f"#!/bin/sh\n{script}\n")
            (folder / name).chmod(0o755)
        sealed.export(PATH=os.pathsep.join([str(folder), sealed.variables["PATH"]]))

    return install


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.real
@pytest.mark.parametrize(
    "cli", ["claude", "codex", "copilot", "kimi", "qwen", "opencode", "grok", "gemini"]
)
def test_a_real_cli_passes_without_the_users_home_or_provider(sealed, cli):
    sealed.require(cli)
    hmz, before = Hmz(), files_in(sealed.home)

    [result] = probe(hmz.plugins.drivers[cli])

    assert result.status == "passed", result.detail
    assert files_in(sealed.home) == before
    assert not sealed.model.agent_requests
    assert not list((sealed.root / "tmp").iterdir())


@pytest.mark.slow
def test_a_cli_that_does_not_start_is_quoted_and_sees_no_variable_of_the_users(sealed, install):
    install(claude='echo "no libwalrus, key ${USERS_OWN:-unset}" >&2; exit 1')
    sealed.export(USERS_OWN="inherited")

    [result] = probe(Hmz().plugins.drivers["claude"])

    assert result.status == "failed"
    assert re.match(r"does not start .*no libwalrus, key unset.*also fails with no", result.detail)
    assert "libwalrus" in Path(result.detail.rpartition("The debug log is ")[2]).read_text()


@pytest.mark.slow
def test_a_failure_that_the_fence_causes_is_told_apart(install):
    install(mktemp='touch "$HOME/made" && echo "$HOME/made"')

    [result] = probe(Hmz().plugins.drivers["fake"], CliSetup())

    assert result.status == "failed"
    assert re.match(r"cannot write in the temporary folder .*works with no fence", result.detail)


@pytest.mark.slow
def test_a_home_that_can_be_written_fails(sealed):
    (sealed.hmz_home / "config.toml").write_text('writable = ["~/"]')

    [result] = probe(Hmz().plugins.drivers["fake"], CliSetup())

    assert result.status == "failed"
    assert result.detail.startswith("can write in the home folder")


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_probe_leaves_no_process_and_no_folder(sealed, install, number):
    os.mkfifo(started := sealed.root / "started")
    (sealed.hmz_home / "config.toml").write_text(f"writable = [{json.dumps(str(sealed.root))}]")
    install(claude=f'test "$1" = --version && echo 9.0.0 && exit; echo $$ > {started}; sleep 300')
    python = os.path.dirname(sealed.require("hmz"))
    sealed.export(PATH=os.pathsep.join([str(sealed.root / "bin"), python, "/usr/bin", "/bin"]))

    with subprocess.Popen(["hmz", "doctor", "--probe"], stdout=subprocess.DEVNULL) as doctor:
        cli = psutil.Process(int(started.read_text()))
        doctor.send_signal(number)

    assert doctor.returncode == 128 + number
    assert not cli.is_running()
    assert not list((sealed.root / "tmp").iterdir())
