"""The `backlog` flow on fakes. A task's title lists the files that its coder writes."""

import pytest

from hmz.flows import Budget, CostExceeded, HarnessKilled, InputError, PermissionKind
from hmz.plugins import events
from hmz.sdk import fakes


class Night:
    def __init__(self, journal):
        self.journal = journal
        self.published, self.events = [], []
        self.here = fakes.FakeEnvDriver({"start": ""}, run=self.command)
        self.coder = fakes.FakeAgentDriver(reply=self.code, cost=1)
        self.reviewer = fakes.FakeAgentDriver(reply=self.review, cost=0)
        self.fixes = True
        self.red_output = "", "it is red"

    async def command(self, command, env):
        if command == "check":
            await env.write("litter", "")
            is_red = "red" in env.files or {"left", "right"} <= env.files.keys()
            return (1, *self.red_output) if is_red else (0, "", "")
        if command[0] == "env":
            self.published.append(dict(word.split("=", 1) for word in command[1:4]))
            return int("HMZ_TITLE=offline" in command), "", "no network"
        return None

    async def code(self, prompt, *, output_schema, session):
        title, is_again = prompt.partition("\n")[0], "not accepted" in prompt
        if title == "crash":
            raise HarnessKilled("it died")
        name, _, text = title.partition("=")
        if title != "nothing" and (self.fixes or not is_again):
            text = "both" if "conflicts in" in prompt else text
            await self.here.write(f"{session.workdir}/{name}", f"{text}\n")
        return "Done."

    def review(self, prompt, *, output_schema, session):
        return {"done": "ugly" not in prompt, "notes": "Too ugly.\nReally."}

    async def run(self, *titles, budget=None, resume=False, **params):
        return await fakes.run_fake(
            "backlog",
            "".join(f"- [ ] {title}\n" for title in titles),
            agents={"coder": self.coder, "reviewer": self.reviewer},
            local=self.here,
            params={"check": "check", "into": "night", "rounds": 2, "jobs": 9} | params,
            budget=budget,
            journal=self.journal,
            resume=resume,
            observers=[self.events.append],
        )

    def column(self, name):
        ended = [one for one in self.events if isinstance(one, events.RunEnded)][-1]
        return [task[name] for task in ended.artifacts["tasks"]]


@pytest.fixture
def night(tmp_path):
    return Night(tmp_path / "journal")


async def test_only_what_passes_is_merged_and_no_task_stops_another(night):
    titles = ("a", "red", "ugly", "crash", "nothing", "b\n  after: 2", "c\n  after: 1")
    assert await night.run(*titles) is False
    assert list(zip(night.column("status"), night.column("reason"), strict=True)) == [
        ("merged", ""),
        ("failed", "the check failed with status 1: it is red"),
        ("rejected", "the reviewer says: Too ugly. Really."),
        ("error", "it died"),
        ("failed", "the coder changed nothing, and said: Done."),
        ("skipped", "waits for task 2"),
        ("merged", ""),
    ]
    assert night.column("cost")[:3] == [1, 2, 2]
    assert night.column("diffstat")[0] == "1 file, +1 -0"
    assert night.here.branches["night"].keys() == {"start", "a", "c"}
    assert night.here.branches[night.column("branch")[1]].keys() == {"start", "red"}
    assert night.here.files.keys() == {"start"}
    assert {one.permission.local for one in night.reviewer.sessions} == {PermissionKind.READ}


@pytest.mark.parametrize(
    ("stdout", "stderr", "line"),
    [
        (
            "",
            "TypeError: null\n    at f (node:internal/errors:5)\n\nNode.js v26",
            "TypeError: null",
        ),
        ("FAILED a.py\n1 failed, 2 passed", "warning: old pip", "1 failed, 2 passed"),
        ("======= 1 failed in 2.94s ========", "", "1 failed in 2.94s"),
        ("", "Tests: 1 failed, 3 total\nRan all test suites.", "Tests: 1 failed, 3 total"),
        ("ok. 3 passed; 0 failed\n# fail  0\nerrors.py 40%", "Low coverage", "Low coverage"),
        ("\x1b[1;31m5 is not 1\x1b[0m\n", "", "5 is not 1"),
    ],
)
async def test_the_reason_quotes_the_line_that_says_what_failed(night, stdout, stderr, line):
    night.red_output = stdout, stderr
    await night.run("red", rounds=1)
    assert night.column("reason") == [f"the check failed with status 1: {line}"]


async def test_a_resolved_conflict_is_reviewed_again_and_merged(night):
    assert await night.run("f=one", "f=two") is True
    assert night.here.branches["night"]["f"] == b"both\n"
    assert "+both" in night.reviewer.prompts[-1]


async def test_an_unresolved_conflict_and_a_red_merge_never_land(night):
    night.fixes = False
    assert await night.run("f=one", "f=two", "left", "right") is False
    assert night.column("status") == ["merged", "conflict", "merged", "failed"]
    assert night.here.branches["night"] == {"start": b"", "f": b"one\n", "left": b"\n"}
    assert night.column("reason")[3].startswith("merged with night, the check failed")
    assert any("merged with night, the check failed" in one for one in night.coder.prompts)


async def test_a_spent_each_ends_one_task_with_its_work_on_its_branch(night):
    assert await night.run("red", "a", each=1.5, rounds=5) is False
    assert (night.column("status"), night.column("cost")) == (["error", "merged"], [2, 1])
    assert "red" in night.here.branches[night.column("branch")[0]]


async def test_a_spent_run_resumes_and_publishes_each_merged_task_once(night):
    titles, params = ("offline", "$(b); 'c'", "d"), {"jobs": 1, "publish": "pr", "each": 5}
    with pytest.raises(CostExceeded):
        await night.run(*titles, budget=Budget(cost=1.5), **params)
    assert night.column("status") == ["merged", "skipped", "skipped"]
    assert await night.run(*titles, budget=Budget(cost=9), resume=True, **params) is True
    assert len(night.coder.prompts) == 3
    assert night.column("reason") == ["publish failed with status 1: no network", "", ""]
    assert [one["HMZ_TITLE"] for one in night.published] == list(titles)
    branch = night.published[1]["HMZ_BRANCH"]
    assert branch.endswith("/2-b-c")
    assert night.here.branches[branch].keys() == {"start", titles[1]}


async def test_a_branch_that_the_user_deleted_is_their_error_and_not_a_bug(night):
    with pytest.raises(CostExceeded):
        await night.run("a", "b", budget=Budget(cost=0.5), jobs=1)
    night.here = fakes.FakeEnvDriver({"start": ""}, run=night.command)
    with pytest.raises(InputError, match="the branch night is gone"):
        await night.run("a", "b", budget=Budget(cost=9), jobs=1, resume=True)


async def test_a_red_start_is_reported_and_an_empty_list_costs_nothing(night, capsys):
    await night.here.write("red", "")
    with pytest.raises(InputError):
        await night.run("a\n  after: 1")
    assert night.coder.prompts == night.here.commands == []
    assert await night.run("a", rounds=1) is False
    assert "the check is already red" in capsys.readouterr().out.splitlines()[0]
