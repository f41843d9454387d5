"""Resuming a run after the code of its flows has changed."""

import runpy

import pytest

from hmz.sdk import fakes

OUTER = """
    for _ in range(2):
        await load("inner")(task, agents=agents, envs=envs, params={})
    raise FlowCancelled
"""


@pytest.fixture
def files(hmz, write_flow, project):
    files = {
        "outer": write_flow("outer.py", OUTER, top="import helper", options="resumable=True"),
        "inner": write_flow("inner"),
        "unused": write_flow("unused"),
        "helper": project / ".hmz/flows/helper.py",
    }
    files["helper"].write_text("VALUE = 1\n")
    assert hmz("exec", "-f", "outer", "-a", "fake", "go")[0] == 130
    return files


def changed_refs(hmz):
    return [line.split()[4] for line in hmz("resume")[1].splitlines() if "has changed" in line]


@pytest.mark.parametrize(
    ("edited", "refs"),
    [
        ("outer", ["outer:outer"]),
        ("helper", ["outer:outer"]),
        ("inner", ["inner:inner"]),
        ("unused", []),
    ],
)
def test_each_change_is_told_once(hmz, files, edited, refs):
    before = files[edited].read_text()
    files[edited].write_text(before + "NEW = 1\n")
    assert (changed_refs(hmz), changed_refs(hmz)) == (refs, [])
    files[edited].write_text(before)
    assert changed_refs(hmz) == refs


def test_other_line_endings_are_no_change(hmz, files):
    files["outer"].write_text(files["outer"].read_text(), "utf-8-sig", newline="\r\n")
    assert changed_refs(hmz) == []


async def test_a_flow_that_is_given_as_an_object_has_its_file_checked(write_flow, tmp_path):
    for body in ("return 1", "return 2"):
        file = write_flow("given.py", body, options="resumable=True")
        given = runpy.run_path(str(file))["given"]
        await fakes.run_fake(given, journal=tmp_path / "journal", resume=body == "return 2")
    assert (tmp_path / "journal").read_text().count("has changed") == 1
