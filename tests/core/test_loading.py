import logging
import sys

import pytest

from hmz.flows import CapabilityNotGranted, FlowDefinitionError, FlowLoadConflict, FlowNotFound
from hmz.plugins import FlowSourceSpec
from hmz.sdk import Hmz, fakes

CALL = "return await load({!r})(task, agents=agents, envs={{}}, params={{}})"


def another(name, options=""):
    return f"""
@flow(agents=Agents, envs=Envs, params=FlowParams, {options})
async def {name}(task, **_):
    return {name!r}
"""


@pytest.mark.parametrize(
    "ref",
    [
        "mine",
        "@local/mine",
        "local/mine",
        "mine:mine",
        "./.hmz/flows/mine",
        ".hmz/flows/mine/__init__.py",
    ],
)
async def test_a_flow_has_many_names(write_flow, ref):
    write_flow("mine", top=another("second"))
    assert await fakes.run_fake(ref, "task") == "task"


async def test_a_bare_name_is_the_only_visible_flow_or_an_error_that_lists_them(write_flow):
    write_flow("one", top=another("shown"), options="name='kept', hidden=True")
    write_flow("two", top=another("first"), options="name='second'")
    assert await fakes.run_fake("one") == "shown"
    assert await fakes.run_fake("one:kept", "task") == "task"
    with pytest.raises(FlowNotFound, match="two:first, two:second"):
        await fakes.run_fake("two")


async def test_a_name_is_looked_for_next_to_the_caller_first(write_flow):
    write_flow("goal", "return 'the project'")
    write_flow("goal", "return 'beside'", under="elsewhere")
    write_flow("caller", CALL.format("goal"), under="elsewhere")
    assert await fakes.run_fake("./elsewhere/caller") == "beside"
    assert await fakes.run_fake("goal") == "the project"


async def test_a_flow_loaded_at_import_time_is_found_when_called(write_flow):
    body = "return await STEP(task, agents=agents, envs={}, params=STEP.expected_params())"
    write_flow("early", body, top="STEP = load(':step')" + another("step", "hidden=True"))
    assert await fakes.run_fake("early") == "step"


@pytest.mark.parametrize(
    ("ref", "hint"),
    [
        (":stpe", "did you mean 'step'"),
        ("othre", "did you mean 'other'"),
        ("other:stpe", "other has no flow called 'stpe'"),
        ("@nowhere/other", "no place is called 'nowhere'"),
        ("other@1.0.0", "has no versions"),
    ],
)
async def test_a_missing_name_loaded_at_import_time_fails_before_the_flow_runs(
    write_flow, ref, hint
):
    write_flow("other")
    write_flow("early", top=f"NEVER_CALLED = load({ref!r})" + another("step", "hidden=True"))
    with pytest.raises(FlowNotFound, match=f"early loads '{ref}', but .*{hint}"):
        await fakes.run_fake("early")
    assert [one.name for one in Hmz().flows if one.problem] == ["early"]


async def test_flows_may_load_each_other_and_a_remote_one_at_import_time(write_flow):
    write_flow("ping", top="load('pong:pong'), load('ping:ping'), load('git+file:///absent#x')")
    write_flow("pong", CALL.format("ping"), top="load('ping:ping'), load('pong')")
    assert await fakes.run_fake("pong", "task") == "task"


@pytest.mark.parametrize("name", ["queue", "queue.py"])
@pytest.mark.parametrize("line", ["import helper", "from . import helper"])
async def test_a_flow_imports_its_siblings_and_hides_no_library(write_flow, project, name, line):
    file = write_flow(name, f"{line}\nimport queue\nreturn helper.WORD, queue.Queue.__name__")
    (file.parent / "helper.py").write_text("from deeper import WORD\n")
    for word in ("first", "edited"):
        (file.parent / "deeper.py").write_text(f"WORD = {word!r}\n")
        assert await fakes.run_fake("queue") == (word, "Queue")
    assert str(file.parent) not in sys.path


async def test_two_modules_of_one_name_conflict_within_a_run_only(write_flow):
    for name in ("left", "right"):
        file = write_flow(name, "return shared.WHO", top="import shared")
        (file.parent / "shared.py").write_text(f"WHO = {name!r}\n")
    write_flow("both", "load('left'); load('right')")
    with pytest.raises(FlowLoadConflict, match="'shared'"):
        await fakes.run_fake("both")
    assert [await fakes.run_fake(name) for name in ("left", "right")] == ["left", "right"]
    assert [entry.problem for entry in Hmz().flows if entry.place == "local"] == [None] * 3


@pytest.mark.parametrize(
    ("top", "message"),
    [
        ("def (", r"broken/__init__.py:7: SyntaxError"),
        ("\nimport no_such_module", r"broken/__init__.py:8: ModuleNotFoundError"),
        ("raise SystemExit(3)", r"broken/__init__.py:7: SystemExit"),
        (another("twin", "name='broken'"), "two flows are called 'broken'"),
        ("class Agents(AgentCollection):\n    agent: int", "must be Agent"),
        ("class Agents(AgentCollection):\n    agent: 'Missing'", "'Missing' is not defined"),
    ],
)
async def test_a_broken_flow_is_explained_and_stops_no_other(write_flow, top, message):
    write_flow("broken", top=top)
    write_flow("sound")
    with pytest.raises(FlowDefinitionError, match=message):
        await fakes.run_fake("broken")
    listed = {entry.name: bool(entry.problem) for entry in Hmz().flows if entry.place == "local"}
    assert listed == {"broken": True, "sound": False}


def logged_tracebacks(caplog):
    return [
        logging.Formatter().formatException(record.exc_info)
        for record in caplog.records
        if record.name == "hmz.loading"
    ]


def test_a_failed_import_is_logged_with_its_whole_traceback(write_flow, caplog):
    caplog.set_level(logging.DEBUG, "hmz.loading")
    write_flow("broken", top="def explode():\n    raise KeyError('oops')\nexplode()")
    with pytest.raises(FlowDefinitionError):
        Hmz().flows.load("broken")
    (traceback,) = logged_tracebacks(caplog)
    assert "in <module>" in traceback
    assert "in explode" in traceback


class BrokenSource:
    def __init__(self, services):
        pass

    def places(self):
        raise OSError("no places")

    def fetch(self, location):
        raise OSError("no network")


def test_a_failed_flow_source_is_logged_with_its_traceback(project, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG, "hmz.loading")
    spec = FlowSourceSpec(name="broken", implementation=BrokenSource, prefixes=("broken+",))
    hmz = Hmz()
    monkeypatch.setitem(hmz.plugins.flow_sources, "broken", spec)
    with pytest.warns(UserWarning, match="the flow source 'broken' failed: no places"):
        hmz.flows.places()
    with pytest.raises(OSError, match="no network"):
        hmz.flows.load("broken+somewhere#flow")
    listing, fetching = logged_tracebacks(caplog)
    assert "in places" in listing
    assert "in fetch" in fetching


async def test_a_flow_saved_on_windows_loads_and_leaves_no_bytecode(write_flow, project):
    file = write_flow("windows")
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert await fakes.run_fake("windows", "task") == "task"
    assert list(project.rglob("__pycache__")) == []


async def test_skills_come_with_the_callee_and_derive_narrows_them(write_flow):
    top = """
        class Skilled(Agent):
            _skills = ('tidy', 'test')
        class Agents(AgentCollection):
            agent: Skilled
    """
    body = """
        for one in (agent, agent.derive(skills=['test'])):
            await one.run('go', session=await one.spawn())
        agent.derive(skills=['other'])
    """
    folder = write_flow("skilled", body, top=top).parent
    write_flow(
        "caller", "await agent.run('go', session=await agent.spawn())\n" + CALL.format("skilled")
    )
    with pytest.raises(FlowDefinitionError, match="'tidy'"):
        await fakes.run_fake("caller")
    for skill in ("tidy", "test"):
        (folder / "skills" / skill).mkdir(parents=True)
        (folder / "skills" / skill / "SKILL.md").write_text(skill)
    driver = fakes.FakeAgentDriver()
    with pytest.raises(CapabilityNotGranted, match="not granted the skill 'other'"):
        await fakes.run_fake("caller", agents={"agent": driver})
    assert [tuple(one.skills) for one in driver.sessions] == [(), ("tidy", "test"), ("test",)]
