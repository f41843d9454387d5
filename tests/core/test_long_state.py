"""A value in `ctx.state` that keeps growing: what it costs the record, and reading it back."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hmz.flows import Budget, FlowCancelled
from hmz.records._text_edits import join_pieces, split_into_pieces
from hmz.sdk import Hmz

STORED = Path(__file__).parent / "stored"
GROWING = {
    "appending": ("[]", "value + [item]"),
    "prepending": ("[]", "[item] + value"),
    "sorted": ("[]", "sorted([*value, item], key=lambda one: one[::-1])"),
    "a window": ("[]", "[*value, item][-100:]"),
    "a dict": ("{}", "value | {item: n}"),
    "a string": ("''", "value + item + 'é'"),
    "nested": (
        "{'a': [], 'b': []}",
        "{'n': n, 'a': value['a'] + [item[:99]], 'm': -n, 'b': value['b'] + [item[99:]], 'z': n}",
    ),
}
ITEMS = {"alike": "f'{n:0200}'", "unlike": "random.Random(n).randbytes(100).hex()"}


def writes(heard):
    return [event.value for event in heard if event.type == "state_written"]


def format_of(record):
    return json.loads(record.read_text().partition("\n")[0])["format"]


def install_stored(name, project):
    runs = Hmz().runs
    shutil.copytree(STORED / name / "flows", project / ".hmz/flows")
    (file,) = (STORED / name).glob("*.jsonl")
    runs.folder.mkdir(parents=True)
    runs.path(file.stem).write_text(file.read_text().replace("/project", str(project)))
    return runs.path(file.stem)


@pytest.mark.slow
@pytest.mark.parametrize("item", ITEMS)
@pytest.mark.parametrize("shape", GROWING)
async def test_the_record_grows_with_what_is_new_and_readers_get_whole_values(
    write_flow, shape, item
):
    first, grown = GROWING[shape]
    body = f"""
        ctx.state['kept'] = {first}
        for n in range(200):
            value, item = ctx.state['kept'], {ITEMS[item]}
            ctx.state['kept'] = {grown}
        return ctx.state['kept']
    """
    write_flow("growing", body, top="import random", options="resumable=True")
    heard, runs = [], Hmz().runs
    run = Hmz().run("growing", "go", ["fake"], observers=[heard.append])
    assert await run == json.loads(writes(heard)[-1])
    assert writes(runs.events(run.id)) == writes(heard)
    others = [event for event in runs.events(run.id) if event.type != "state_written"]
    assert list(runs.events(run.id, with_state=False)) == others
    lines = runs.path(run.id).read_text().splitlines()
    assert sum(map(len, [line for line in lines if '"type":"state_' in line][-50:])) < 50 * 800


@given(st.data())
def test_any_text_is_rebuilt_from_its_pieces(data):
    parts = st.sampled_from(["a", "é\udce9", "0" * 40, "ab" * 300, str(list(range(200)))])
    old, new = ("".join(data.draw(st.lists(parts, max_size=12))) for _ in range(2))
    assert join_pieces(old, split_into_pieces(old, new)) == new


async def test_a_follower_gets_whole_values_as_they_are_written(write_flow):
    body = """
        from hmz.sdk import Hmz
        ctx.state['text'], lengths = 'x' * 2000, []
        async for event in Hmz().runs.follow('last'):
            if event.type == 'state_written':
                lengths.append(len(event.value))
                if len(lengths) == 3:
                    return lengths
                ctx.state['text'] += 'y'
                await asyncio.sleep(0)
    """
    write_flow("following", body, options="resumable=True")
    assert await Hmz().run("following", "go", ["fake"]) == [2002, 2003, 2004]


def test_a_secret_that_arrives_in_pieces_is_hidden_and_comes_back(hmz, write_flow, write_settings):
    write_settings("[accounts.a]\nKEY = 'walrus-tusks'")
    body = """
        if ctx.resumed:
            return ctx.state['log'] == 'x' * 2000 + 'walrus-tusks!'
        for text in ('x' * 2000, 'walrus', '-tusks', '!'):
            ctx.state['log'] = ctx.state.get('log', '') + text
        raise FlowCancelled
    """
    write_flow("mine", body, options="resumable=True")
    hmz("exec", "-f", "mine", "-a", "fake", "go")
    assert hmz("resume")[0] == 0
    assert "tusks" not in Hmz().runs.path(Hmz().runs.get("last").id).read_text()


async def test_a_record_of_format_1_says_2_once_it_holds_an_edit(project, write_flow):
    record = install_stored("format-1", project)
    before = record.read_text()
    body = """
        ctx.state['text'] = ctx.state.get('text', 'x' * 2000) + 'y'
        if len(ctx.state['text']) > 2001:
            ctx.state['text'] += 'z'
        raise FlowCancelled
    """
    write_flow("stored", body, options="resumable=True")
    formats = []
    for _ in range(3):
        with pytest.raises(FlowCancelled):
            await Hmz().resume(budget=Budget(output_tokens=99))
        formats.append(format_of(record))
    assert formats == [1, 2, 2]
    assert record.read_text().startswith(before.replace('"format":1', '"format":2'))
    assert json.loads(writes(Hmz().runs.events("last"))[-1]) == "x" * 2000 + "yyzyz"


async def test_a_stored_run_of_format_2_opens_and_resumes(project):
    """The fixture is what users have on disk: it is never made again."""
    record, runs = install_stored("format-2", project), Hmz().runs
    assert len(list(runs.events("last"))) == len(record.read_text().splitlines()) - 1
    assert (format_of(record), runs.get("last").status) == (2, "spent")
    heard, items = [], [f"{n:0200}" for n in range(9)]
    run = Hmz().resume(budget=Budget(output_tokens=999), observers=[heard.append])
    assert await run == {"first": items[::-1], "rounds": 9, "last": items}
    assert not [event for event in heard if event.type == "notice"]


def test_an_edit_of_a_write_that_is_missing_is_reported(hmz, project):
    record = install_stored("format-2", project)
    lines = record.read_text().splitlines(keepends=True)
    lines.remove(next(line for line in lines if "state_edited" in line))
    record.write_text("".join(lines))
    status, _, stderr = hmz("resume", "-p", "budget.output_tokens=999")
    assert (status, "damaged at line" in stderr, record.read_text()) == (2, True, "".join(lines))
