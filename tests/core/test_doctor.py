import json

import pytest

from hmz.plugins import ProbeResult


@pytest.fixture
def install(project, monkeypatch):
    """Make programs that print these versions the only ones on PATH."""

    def install(**versions):
        for name, version in versions.items():
            (project / name).write_text(f"#!/bin/sh\necho '{version}'\n")
            (project / name).chmod(0o755)
        monkeypatch.setenv("PATH", str(project))

    return install


@pytest.fixture
def doctor(hmz):
    """Return the exit status, and each subject's last status and detail."""

    def doctor(*options):
        status, stdout, _ = hmz("doctor", "--json", *options)
        found = json.loads(stdout)
        return status, {one["subject"]: f"{one['status']}: {one['detail']}" for one in found}

    return doctor


def test_an_old_cli_is_a_warning_and_bad_settings_are_a_problem(hmz, install, write_settings):
    install(claude="2.0.1 (Claude Code)")
    status, stdout, _ = hmz("doctor")
    assert status == 0
    assert "! claude: 2.0.1 is older than" in stdout
    assert "- codex: codex is not on PATH" in stdout
    write_settings("agent = 'walrus'")
    assert hmz("doctor")[0] == 1


@pytest.mark.parametrize(
    ("node", "status", "said"),
    [
        ({}, 1, "problem: kimi needs Node.js 22.19 or later, and PATH has none: install it"),
        ({"node": "v22.9.0"}, 1, "PATH has 22.9.0"),
        ({"node": "no version is set"}, 1, "printed 'no version is set'"),
        ({"node": "v22.19.0"}, 0, "ok: 9.0.0 at"),
    ],
)
def test_what_a_driver_needs_beside_its_cli_is_checked(doctor, install, node, status, said):
    install(kimi="9.0.0", **node)
    exited, findings = doctor()
    assert exited == status
    assert said in findings["kimi"]


@pytest.mark.parametrize(
    ("text", "status", "said"),
    [
        (None, 0, "absent: no settings at {}: `hmz init` writes one"),
        ("max_cost = 5", 0, "ok: {}"),
        ("max_cost = ", 1, "problem: {}: Invalid value"),
        ('writable = ["/"]', 1, "problem: {}: writable: only your own"),
        ('flows.rlar.agents.actor = "cluade"', 1, "problem: {}: flows.rlar.agents.actor: "),
    ],
)
def test_the_projects_file_is_reported_by_itself(doctor, install, project, text, status, said):
    install(claude="9.0.0")
    (file := project / ".hmz/config.toml").parent.mkdir()
    if text:
        file.write_text(text)
    exited, findings = doctor()
    assert exited == status
    assert findings["project"].startswith(said.format(file))
    assert findings["settings"].startswith("ok")
    assert findings["claude"].startswith("ok")


def test_a_fence_that_is_turned_off_is_not_called_enforced(doctor, install, write_settings):
    install()
    write_settings("fence = false")
    assert doctor()[1]["fence"].startswith("warning: off in your settings")


def test_a_run_is_refused_without_what_a_driver_needs(hmz, install):
    install(kimi="9.0.0")
    status, _, stderr = hmz("exec", "-f", "ralph_loop", "-a", "kimi", "go")
    assert status == 2
    assert "kimi needs Node.js" in stderr


@pytest.mark.parametrize(
    ("probe", "status", "said"),
    [
        (lambda _: [ProbeResult(status="passed", detail="fine")], 0, "ok: fine"),
        (lambda _: [ProbeResult(status="failed", detail="no shell")], 1, "problem: no shell"),
        (lambda _: [ProbeResult(status="not probed", detail="no git")], 1, "not probed: no git"),
        (lambda _: [], 1, "not probed: its probe gave no result"),
        (lambda _: 1 / 0, 1, "problem: the probe broke (ZeroDivisionError"),
    ],
)
def test_only_a_probe_that_passed_is_a_success(doctor, install, monkeypatch, probe, status, said):
    install(claude="9.0.0")
    monkeypatch.setattr("hmz_testkit.probe.probe", probe)
    exited, findings = doctor("--probe")
    assert exited == status
    assert said in findings["probe claude"]
    assert "probe codex" not in findings


def test_having_no_cli_to_probe_is_a_problem(doctor, install):
    install()
    status, findings = doctor("--probe")
    assert status == 1
    assert "no CLI was probed" in findings["probe"]
