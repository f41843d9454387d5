"""`hmz runs report`, and the closing summary that is its short form."""

import json
import shlex
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, strategies
from markdown_it import MarkdownIt

from hmz.records import Record
from hmz.sdk import Hmz
from hmz.sdk.display import _markdown

TASKS = [
    {"id": 1, "title": "Parser", "status": "merged", "cost": 0.5, "diffstat": "2 files, +10 -3"},
    {"id": 2, "title": "Lexer", "status": "failed", "reason": "1 test fails", "branch": "t/2"},
    {"id": 3, "title": "Docs", "status": "skipped", "reason": "it waits for 2", "branch": "t/3"},
]
CALLS = """
    @flow(agents=Agents, envs=Envs, params=FlowParams, hidden=True)
    async def step(task, *, agents, envs, params, ctx):
        await agents['agent'].run(task, session=await agents['agent'].spawn())
        if task == 'raises':
            raise LookupError('no such key')
        return task != 'red'
"""
HOSTILE = [
    "[a](http://x.org) ![b](c) <img src=x> <!-- &amp; www.x.org x.org/a me@x.org",
    "@bob fixes #12 and GH-3 :tada: $x$ ~~a~~ **b** _c_",
    "a | b \\| c\n\n# heading\n---\n```\n- item\r\n\x1b[31m",
    "1. `a` `` b ` c\\",
    "$(touch x); `touch y` 'z",
]


@pytest.fixture
def run(hmz, write_flow):
    """Run a flow with this body, and return what `hmz exec` printed."""

    def run(body, *arguments, task="Go.", **options):
        write_flow("mine", body, **options)
        return hmz("exec", "-f", "mine", "-a", "fake", *arguments, "--", task)[1]

    return run


@pytest.fixture
def report(hmz):
    return lambda: json.loads(hmz("runs", "report", "--json")[1])


def sets(ending, tasks=TASKS, branch="night"):
    return f"ctx.artifact('tasks', {tasks!r})\nctx.artifact('branch', {branch!r})\n{ending}"


def parse(markdown):
    """Return the kinds of block and of inline markup, and the text outside code."""
    blocks = MarkdownIt("gfm-like").parse(markdown)
    inline = [child for block in blocks for child in block.children or ()]
    words = " ".join(child.content for child in inline if child.type == "text")
    return [block.type for block in blocks], {child.type for child in inline}, words


def test_the_report_and_the_summary_give_each_task_and_the_branch_to_merge(hmz, run):
    printed, markdown = run(sets("return False")), hmz("runs", "report")[1]
    tally = "1 of 3 tasks merged (1 failed, 1 skipped)"
    assert markdown.startswith(f"## `mine` returned False: {tally}\n")
    assert "| 1 | Parser | ✓ merged | 2 files, +10 -3 | $0.50 |  |" in markdown
    assert "| 2 | Lexer | ✗ failed |  |  | 1 test fails |" in markdown
    assert "- Task 2, Lexer: failed. Its work is on `t/2`.\n- Task 3, Docs: skipped.\n" in markdown
    assert "```sh\ngit merge night\n" in markdown
    assert f"  ✗ Docs · skipped: it waits for 2\n  {tally}\n" in printed
    assert printed.count("git merge") == printed.count("git merge night") == 1


@pytest.mark.parametrize(
    ("tasks", "ending", "is_advised"),
    [
        (TASKS[1:], "return True", False),
        (TASKS, "raise LookupError", False),
        (TASKS, "raise CostExceeded", False),
        ([], "return False", False),
        ([], "return None", True),
    ],
)
def test_a_branch_is_recommended_only_if_it_passed(hmz, run, tasks, ending, is_advised):
    for text in (run(sets(ending, tasks)), hmz("runs", "report")[1]):
        assert "night" in text
        assert ("git merge" in text) == is_advised


@pytest.mark.parametrize("label", ["one", "''"])
def test_calls_are_the_tasks_of_a_flow_that_lists_none(run, report, label):
    body = f"""
        calls = [
            step(one, agents=agents, envs=envs, params={{}}, label={label})
            for one in ('green', 'red', 'raises')
        ]
        await asyncio.gather(*calls, return_exceptions=True)
    """
    run(body, top=CALLS)
    tasks = report()["tasks"]
    assert [(task["status"], task["reason"], task["cost"], task["call"]) for task in tasks] == [
        ("done", "", 0.0002, 2),
        ("returned False", "", 0.0002, 3),
        ("failed", "LookupError: no such key", 0.0002, 4),
    ]
    assert tasks[1]["title"] == ("red" if label == "one" else "step")


def test_a_running_crashed_and_resumed_run_each_have_a_true_report(hmz, run, report):
    body = """
        ctx.artifact('seen', ctx.resumed)
        if not ctx.resumed:
            await step('green', agents=agents, envs=envs, params={}, label='first')
        await step('green', agents=agents, envs=envs, params={}, label='second')
        if not ctx.resumed:
            raise LookupError
    """
    run(body, top=CALLS, options="resumable=True")
    runs = Hmz().runs
    run_id = runs.get("last").id
    lines = runs.path(run_id).read_text().splitlines(keepends=True)
    runs.path(run_id).write_text("".join(lines[:-3]))

    def state():
        made = report()
        tasks = [(task["title"], task["status"], task["cost"]) for task in made["tasks"]]
        return made["outcome"], tasks[1], made["artifacts"], made["next"][0]

    resume, follow = f"hmz resume {run_id}", f"hmz runs show {run_id} --follow"
    assert state() == ("crashed", ("second", "crashed", 0.0002), {"seen": False}, resume)
    with closing(Record(runs.path(run_id))):
        assert state() == (
            "is still running",
            ("second", "running", 0.0002),
            {"seen": False},
            follow,
        )
    hmz("resume")
    assert state()[:3] == ("finished", ("second", "done", 0.0004), {"seen": True})
    assert "2 of 2 tasks done" in hmz("runs", "report")[1]


def test_a_listed_task_is_linked_to_its_call_and_runs_while_that_does(run, report):
    call = "await step('green', agents=agents, envs=envs, params={}, label='3. Do')"
    run(sets(call), top=CALLS)
    assert [(task["status"], task["call"]) for task in report()["tasks"]][1:] == [
        ("failed", None),
        ("skipped", 2),
    ]
    path = Hmz().runs.path(Hmz().runs.get("last").id)
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-3]))
    with closing(Record(path)):
        assert [task["status"] for task in report()["tasks"]] == ["merged", "failed", "running"]


def test_a_format_1_run_has_a_report_without_its_advice_to_merge(hmz, report):
    (file,) = (Path(__file__).parent / "stored/format-1").glob("*.jsonl")
    *lines, last = file.read_text().splitlines(keepends=True)
    text = "work is kept in /w; to merge it: git merge old"
    note = json.dumps({"type": "notice", "at": 1, "run": "", "text": text, "level": "summary"})
    Hmz().runs.folder.mkdir(parents=True)
    Hmz().runs.path(file.stem).write_text("".join([*lines, f"{note}\n", last]))
    made = report()
    assert (made["outcome"], len(made["tasks"])) == ("spent its budget", 2)
    assert made["next"][0].startswith(f"hmz resume {file.stem} -p budget.output_tokens=")
    assert json.loads(hmz("runs", "list", "--json")[1])[0]["agents"] == made["agents"] != {}
    for command in ("report", "show"):
        assert "work is kept in /w and as old" in hmz("runs", command)[1]


@pytest.mark.parametrize("words", HOSTILE)
def test_anyones_words_stay_text(hmz, run, report, words):
    def markdown_for(words):
        task = dict.fromkeys(("id", "title", "reason", "diffstat", "branch", "status"), words)
        ending = f"ctx.artifact({words!r}, {words!r})\nreturn {words!r}"
        run(sets(ending, [TASKS[0], task], branch=words), task=words)
        return hmz("runs", "report")[1]

    plain_blocks = parse(markdown_for("plain"))[0]
    blocks, inline, text = parse(markdown_for(words))
    assert blocks == plain_blocks
    assert inline == {"text", "code_inline", "strong_open", "strong_close"}
    assert not set(text) & set("@#\x1b")
    assert "GH-3" not in text
    git, merge, branch = shlex.split(report()["next"][0])
    assert (git, merge, branch[:3]) == ("git", "merge", words[:3])


@given(strategies.text("ab1 .`\\|*_[]()<>#@-+=!:/\n", min_size=1).filter(str.strip))
def test_any_text_is_shown_whole_as_an_item_or_a_cell(words):
    text = _markdown.text(words)
    for markdown in (f"- {text}", _markdown.table(["A"], [[text]])):
        *_, last = (block for block in MarkdownIt("gfm-like").parse(markdown) if block.children)
        assert {child.type for child in last.children} <= {"text", "code_inline"}
        shown = "".join(child.content for child in last.children)
        assert "".join(shown.replace("`", "").split()) == "".join(words.replace("`", "").split())


@pytest.mark.parametrize("tasks", ["three", ["a"], [{"title": "a"}], {"a": 1}])
def test_artifacts_that_do_not_follow_the_convention_are_only_listed(hmz, run, tasks):
    run(sets("return None", tasks, branch=7))
    markdown = hmz("runs", "report")[1]
    assert f"- `tasks`: `{json.dumps(tasks)}`\n- `branch`: `7`" in markdown


def test_a_flows_warning_is_repeated_in_the_summary_and_the_report(hmz, run):
    assert "\n  ! Already red\n" in run("ctx.artifact('warning', 'Already red')")
    markdown = hmz("runs", "report")[1]
    assert "### Warnings\n\n- Already red" in markdown
    assert "### Result" not in markdown


def test_a_run_that_an_agent_failed_says_how_to_change_the_agent(hmz, run):
    body = """
        prompt = task if ctx.resumed else "[[fail: 404]]"
        await agent.run(prompt, session=await agent.spawn())
    """
    printed = run(body, options="resumable=True")
    assert "To resume once the error is fixed: hmz resume" in printed
    assert "repeat `hmz exec` with --resume" in printed
    assert hmz("exec", "-f", "mine", "-a", "fake/other", "--resume", "Go.")[0] == 0
    assert "fake/other" in hmz("runs", "report")[1]
    assert "another agent" not in run("raise KeyError", options="resumable=True")


def test_a_long_list_keeps_what_did_not_pass(hmz, run):
    printed, markdown = (
        run(sets("return False", TASKS[:1] * 500 + TASKS[1:])),
        hmz("runs", "report")[1],
    )
    assert "Lexer" in printed
    assert "and 482 more" in printed
    assert "| Lexer |" in markdown
    assert "lists 402 more" in markdown


def test_a_secret_is_not_published(hmz, run, monkeypatch):
    monkeypatch.setenv("GH_TOKEN", "walrus-walrus")
    reason = "https://me:hunter2@host/x refused walrus-walrus"
    run(sets(f"return {reason!r}", [TASKS[1] | {"reason": reason}]))
    for flags in ((), ("--json",)):
        printed = hmz("runs", "report", *flags)[1]
        assert "refused" in printed
        assert "walrus" not in printed
        assert "hunter2" not in printed
