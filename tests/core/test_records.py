import asyncio
import errno
import fcntl
import json
import shutil
import stat
from pathlib import Path

import pytest

from hmz.flows import Budget, FlowCancelled, RecordError
from hmz.plugins import events
from hmz.sdk import Hmz

COUNTING = """
    while ctx.state.get('turns', 0) < 4:
        await agent.run(task, session=await agent.spawn())
        ctx.state['turns'] = ctx.state.get('turns', 0) + 1
    return ctx.resumed
"""
START = ("exec", "-f", "counting", "-a", "fake/m", "-p", "budget.output_tokens=20")
TRACE = ("runs", "trace", "-o", "trace.json")
MORE = ("-p", "budget.output_tokens=99")


@pytest.fixture
def record(hmz, write_flow):
    """The record of a run that has taken two of its four turns."""
    write_flow("counting", COUNTING, options="resumable=True")
    assert hmz(*START, "go")[0] == 3
    return Hmz().runs.path(Hmz().runs.get("last").id)


def test_a_disk_without_locks_refuses_the_run_and_changes_no_record(hmz, record, monkeypatch):
    real_flock, before = fcntl.flock, record.read_bytes()

    def flock(descriptor, operation):
        if operation & fcntl.LOCK_EX:
            raise OSError(errno.ENOLCK, "No locks available")
        real_flock(descriptor, operation)

    monkeypatch.setattr(fcntl, "flock", flock)
    for arguments in ((*START, "go"), ("resume", *MORE)):
        status, _, stderr = hmz(*arguments)
        assert status == 2
        assert "No locks available. Set HMZ_HOME to a folder on a local disk" in stderr
    assert (Hmz().runs.ids(), record.read_bytes()) == ([record.stem], before)


def test_a_budget_covers_every_resumption(hmz, record, monkeypatch):
    before = record.read_bytes()
    status, _, stderr = hmz("resume")
    assert (status, "larger budget" in stderr, record.read_bytes()) == (3, True, before)
    assert hmz(*START[:3], "--resume", "-p", "budget.output_tokens=30", "go")[0] == 3
    monkeypatch.chdir("/")
    assert hmz("resume", record.stem[:-2], *MORE)[0] == 0
    shown = json.loads(hmz("runs", "show", "last", "--json")[1])
    assert (shown["status"], shown["result"], shown["usage"]["output_tokens"]) == ("done", True, 40)
    assert [call["cost_by_role"] for call in shown["calls"]] == [
        {"agent": cost} for cost in (0.0004, 0.0002, 0.0002)
    ]
    assert record.read_bytes().startswith(before)
    assert "has finished" in hmz("resume", "last")[2]


def test_only_its_owner_can_read_a_record(record):
    assert [stat.S_IMODE(path.stat().st_mode) for path in (record, record.parent)] == [0o600, 0o700]


def test_another_task_is_not_a_resumption(hmz, record):
    status, _, stderr = hmz(*START[:3], "--resume", *MORE, "something else")
    assert (status, "another task" in stderr) == (2, True)


def test_a_torn_last_line_is_a_crash_and_time_stopped_is_not_counted(hmz, record):
    lines = [json.loads(line) for line in record.read_text().splitlines()[:-1]]
    long_ago = [
        json.dumps(line | {"at": line["at"] - 86400}, separators=(",", ":")) for line in lines
    ]
    record.write_text("\n".join(long_ago) + '\n{"type":"run_en')
    crashed = Hmz().runs.get("last")
    assert (crashed.status, crashed.usage["output_tokens"]) == ("crashed", 20)
    assert f"To resume: hmz resume {crashed.id}" in hmz("runs", "show")[1]
    assert hmz("resume", *MORE, "-p", "budget.duration=1h")[0] == 0
    assert [
        event.resumed for event in Hmz().runs.events("last") if event.type == "run_started"
    ] == [False, True]


@pytest.mark.parametrize(
    ("line", "text", "said"),
    [
        (4, "\0\0\0", "damaged at line 5"),
        (4, '{"type":"spent"}', "damaged at line 5"),
        (0, '{"format":3}', "upgrade hmz"),
    ],
)
def test_a_record_that_cannot_be_trusted_is_reported_and_left_alone(hmz, record, line, text, said):
    lines = record.read_text().splitlines()
    lines[line] = text
    record.write_text(damaged := "\n".join(lines) + "\ntorn")
    for command in (("resume", "last", *MORE), ("resume", *MORE), ("runs", "show"), TRACE):
        status, _, stderr = hmz(*command)
        assert (status, said in stderr, record.read_text()) == (2, True, damaged)
    assert record.stem in hmz("runs", "list")[1]
    assert not Path(TRACE[-1]).exists()


def test_a_damaged_state_value_is_reported_before_the_run_goes_on(hmz, record):
    record.write_text(damaged := record.read_text().replace('"value":"2"', '"value":"{"'))
    status, _, stderr = hmz("resume", *MORE)
    assert (status, "ctx.state['turns']" in stderr, record.read_text()) == (2, True, damaged)


def test_an_older_run_is_not_resumed_in_place_of_one_that_cannot_be_read(hmz, record):
    newer = record.with_name("99990101-000000-0000000.jsonl")
    newer.write_text('{"format":3}\n')
    status, _, stderr = hmz("resume", *MORE)
    assert (status, newer.name in stderr, f"hmz resume {record.stem}" in stderr) == (2, True, True)
    assert "Kept 1 that cannot be read" in hmz("runs", "prune")[1]
    newer.write_text("")
    assert hmz("resume", *MORE)[0] == 0


def test_the_way_on_from_a_budget_of_nothing_is_a_larger_one(hmz, write_flow):
    write_flow("counting", COUNTING, options="resumable=True")
    stdout = hmz(*START[:5], "-p", "budget.cost=0", "go")[1]
    assert hmz(*stdout.rpartition("To resume: hmz ")[2].split())[0] == 0


def test_the_limit_that_is_suggested_is_above_an_exact_multiple_of_the_old_one(hmz):
    start = ("exec", "-f", "stateful_ralph", "-a", "fake", "-p", "budget.cost=0.1")
    stdout = hmz(*start, "[[tokens: 29990]] [[say: $0.30]]")[1]
    assert stdout.rstrip().endswith("-p budget.cost=0.4")


async def test_a_live_run_is_held_and_can_be_followed(write_flow):
    write_flow("waiting", "print('here')\nawait asyncio.Event().wait()")
    began = asyncio.Event()
    run = Hmz().run(
        "waiting", "go", ["fake"], observers=[lambda event: event.type == "printed" and began.set()]
    )
    running = asyncio.ensure_future(run)
    await began.wait()
    assert Hmz().runs.get("last").status == "running"
    with pytest.raises(RecordError, match="still running"):
        await Hmz().run("waiting", "go", resume=True)
    followed = []
    async for event in Hmz().runs.follow(run.id):
        followed.append(event)
        run.stop()
    with pytest.raises(FlowCancelled):
        await running
    assert (followed[-1].type, followed[-1].status, run.status) == (
        "run_ended",
        "stopped",
        "stopped",
    )


def test_a_trace_has_a_slice_for_each_call_turn_and_tool(hmz, project):
    hmz("exec", "-f", "goal", "-a", "fake", "[[bash: true]]")
    entries = json.loads((project / hmz("runs", "trace", "last")[1].strip()).read_text())[
        "traceEvents"
    ]
    slices = {entry["name"]: entry for entry in entries if entry["ph"] in "Xb"}
    assert list(slices) == ["Bash", "worker", "goal:goal"]
    assert slices["goal:goal"]["ts"] <= slices["worker"]["ts"] <= slices["Bash"]["ts"]
    assert slices["goal:goal"]["dur"] >= slices["worker"]["dur"] > 0


def test_pruning_spares_what_is_recent_or_could_be_resumed(hmz, record):
    hmz("exec", "-f", "goal", "-a", "fake", "go")
    left = []
    for flags in (
        (),
        ("--older-than", "0", "--dry-run"),
        ("--older-than", "0"),
        ("--older-than", "0", "--unfinished"),
    ):
        hmz("runs", "prune", *flags)
        left.append([run.status for run in Hmz().runs])
    assert left == [["done", "spent"], ["done", "spent"], ["spent"], []]


async def test_a_stored_run_of_format_1_opens_and_resumes(project):
    """The fixture is what users have on disk: it is never made again."""
    stored, runs = Path(__file__).parent / "stored/format-1", Hmz().runs
    shutil.copytree(stored / "flows", project / ".hmz/flows")
    (file,) = stored.glob("*.jsonl")
    runs.folder.mkdir(parents=True)
    runs.path(file.stem).write_text(file.read_text().replace("/project", str(project)))
    assert len(list(runs.events("last"))) == len(file.read_text().splitlines()) - 1
    assert (runs.get("last").status, runs.get("last").usage["output_tokens"]) == ("spent", 30)
    heard = []
    run = Hmz().resume(budget=Budget(output_tokens=99), observers=[heard.append])
    assert await run == {"recalled": "the word", "steps": [{"visits": 2}, {"visits": 2}]}
    assert run.usage.output_tokens > 30
    assert not [event for event in heard if isinstance(event, events.Notice)]


def test_what_looks_like_a_secret_is_hidden_and_still_comes_back_whole(
    hmz, write_flow, write_settings
):
    write_settings("[accounts.a]\nKEY = '30000000'\nPASSWORD = 'say \"walrus\"'")
    body = """
        if ctx.resumed:
            return task == 'say "walrus"' and ctx.state['kept'] == [task, 130000000]
        ctx.state['kept'] = [task, 130000000]
        raise FlowCancelled
    """
    write_flow("mine", body, options="resumable=True")
    hmz("exec", "-f", "mine", "-a", "fake", 'say "walrus"')
    assert hmz("resume")[0] == 0
    assert "walrus" not in Hmz().runs.path(Hmz().runs.get("last").id).read_text()


def test_state_is_on_disk_mid_turn_and_when_written_from_a_thread(hmz, write_flow):
    body = """
        import threading
        from hmz.sdk import Hmz
        def last_write():
            recorded = Hmz().runs.events('last')
            return [one.value for one in recorded if one.type == 'state_written'][-1]
        async def look(params):
            assert '"conversation": "' in last_write()
        agent.on_pre_tool_use(look)
        ctx.state['session'] = session = await agent.spawn()
        await agent.run('[[bash: true]]', session=session)
        (thread := threading.Thread(target=ctx.state.update, args=[{'n': 7}])).start()
        thread.join()
        return last_write() == '7'
    """
    write_flow("mine", body, options="resumable=True")
    assert hmz("exec", "-f", "mine", "-a", "fake", "go")[::2] == (0, "")


def test_a_usage_that_is_damaged_spoils_no_listing(hmz, record):
    record.write_text(record.read_text().replace('"cost"', '"cosT"'))
    assert "unreadable" in hmz("runs", "list")[1]
    assert "damaged at line 2" in hmz("resume", *MORE)[2]


async def test_a_run_inside_a_program_is_stopped_without_ending_the_program(write_flow):
    write_flow("asleep", "await asyncio.sleep(600)")
    hmz, began = Hmz(), asyncio.Event()

    def observe(event):
        if isinstance(event, events.CallStarted):
            began.set()

    first = hmz.run("asleep", "go", ["fake"], observers=[observe])
    for run in (first, hmz.resume(observers=[observe])):
        going = asyncio.ensure_future(run)
        await began.wait()
        began.clear()
        hmz.runs.stop("last")
        with pytest.raises(FlowCancelled):
            await going
        assert hmz.runs.get("last").status == "stopped"
        assert [path.suffix for path in hmz.runs.folder.iterdir()] == [".jsonl"]


@pytest.mark.parametrize("text", ["naïve\u2028漢字\x85", "not UTF-8: \udce9"])
def test_any_text_is_recorded_as_it_was(hmz, write_flow, text):
    write_flow("odd", f"print({text!a})")
    assert hmz("exec", "-f", "odd", "-a", "fake", text[:9])[0] == 0
    runs = Hmz().runs
    printed = [one.text for one in runs.events("last") if isinstance(one, events.Printed)]
    assert (printed, runs.get("last").task) == ([text], text[:9])
