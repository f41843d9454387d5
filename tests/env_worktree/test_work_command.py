import asyncio
import json

import pytest

from hmz.cli import main
from hmz.sdk import Hmz

pytestmark = pytest.mark.slow


@pytest.fixture
def work(project, capfd, monkeypatch):
    """Run `hmz work` in the project, and return its status and output."""
    monkeypatch.chdir(project.folder)

    def work(*arguments):
        capfd.readouterr()
        with pytest.raises(SystemExit) as exit:
            main(["work", *arguments])
        return exit.value.code, "".join(capfd.readouterr())

    work.rows = lambda: json.loads(work("list", "--json")[1])
    return work


def keep(project, script, *, passes=True, label=None):
    """Run a flow that leaves the effects of `script` in a worktree."""

    async def inner(workspace):
        await workspace.exec(script)
        return passes

    async def outer(workspace):
        envs = {"workspace": await workspace.derive_worktree()}
        await project.flow(inner)("task", agents={}, envs=envs, params={}, label=label)

    asyncio.run(project.run(outer) if label else project.run(inner, env="worktree"))


def test_work_is_listed_compared_merged_and_only_then_removed(project, work):
    keep(project, "echo 2 > a; echo junk > x.log")
    [row] = work.rows()
    assert (row["passed"], row["status"], row["diffstat"]) == (True, "unmerged", "1 file, +1 -1")
    assert row["branch"] in work()[1]
    assert "-1\n+2\n" in work("diff", row["branch"])[1]
    status, output = work("remove", row["branch"])
    assert (status, "not merged" in output, len(project.worktrees())) == (2, True, 1)
    assert work("merge", row["branch"])[0] == 0
    assert (project.sh("cat a"), work.rows()[0]["status"]) == ("2", "merged")
    assert work("remove", row["branch"])[0] == 0
    assert (work.rows(), project.worktrees(), project.sh("git branch --list 'hmz*'")) == (
        [],
        [],
        "",
    )


def test_merged_work_is_removed_at_once_unless_something_would_be_lost(project, work):
    keep(project, "echo 1 > unmerged", label="unmerged")
    assert work("remove", "--merged") == (0, "No kept work has both passed and been merged.\n")
    for label in ("plain", "results"):
        keep(project, f"echo 1 > {label}", label=label)
        work("merge", label)
    project.sh("echo weights >> .git/info/exclude")
    project.sh("touch weights", next(r["folder"] for r in work.rows() if r["label"] == "results"))
    for arguments in ([], ["--merged", "plain"], ["--merged", "--force"]):
        assert work("remove", *arguments)[0] == 2
    status, output = work("remove", "--merged")
    assert (status, "weights" in output) == (1, True)
    assert {row["label"] for row in work.rows()} == {"unmerged", "results"}


def test_an_edit_made_after_the_merge_is_work_too(project, work):
    keep(project, "echo 2 > a")
    [row] = work.rows()
    work("merge", row["branch"])
    project.sh("echo mine > later", row["folder"])
    assert work("remove", row["branch"])[0] == 2
    assert work("merge", row["folder"])[0] == 0
    assert project.sh("cat later") == "mine"
    assert work("remove", row["branch"])[0] == 0


def test_a_label_names_work_and_forced_removal_can_be_undone(project, work):
    keep(project, "echo red > a", passes=False, label="first try")
    assert [(row["label"], row["passed"]) for row in work.rows()] == [("first try", False)]
    assert "did you mean 'first try'" in work("diff", "first tyr")[1]
    keep(project, "echo other > a", label="first try")
    assert "2 have the label" in work("diff", "first try")[1]
    work("remove", work.rows()[0]["branch"], "--force")
    status, output = work("remove", "first try", "--force")
    assert (status, work.rows()) == (0, [])
    project.sh(output.rpartition(": ")[2])
    assert project.sh("git show recovered:a") == "red"


@pytest.mark.parametrize(
    "script",
    ["echo data > only.log", "git init -q lib; cd lib; echo 1 > c; git add c; git commit -qm c"],
)
def test_work_that_git_cannot_merge_is_not_removed(project, work, script):
    keep(project, script)
    [row] = work.rows()
    work("merge", row["folder"])
    assert (work("remove", row["folder"])[0], len(project.worktrees())) == (2, 1)


def test_work_outlives_its_record(project, work):
    keep(project, "echo 2 > a")
    run = Hmz().runs.get("last").id
    Hmz().runs.remove(run)
    assert {(row["run"], row["status"]) for row in work.rows()} == {(run, "unmerged")}
    assert "+2" in work("diff", f"hmz/{run}/workspace")[1]


def test_ignored_results_beside_merged_work_are_not_removed(project, work):
    project.commit({".gitignore": "data\ntarget\n"})
    keep(project, "echo 2 > a; mkdir data target; echo 1 | tee data/results > target/built")
    [row] = work.rows()
    work("merge", row["branch"])
    status, output = work("remove", row["branch"])
    assert (status, "data/" in output, "target" in output) == (2, True, False)
    project.sh("mv data ~", row["folder"])
    assert work("remove", row["branch"])[0] == 0


def test_a_later_commit_in_a_submodule_outlives_its_worktree(project, work):
    project.add_submodule()
    keep(project, "echo 2 > a")
    [row] = work.rows()
    commit = project.sh("cd lib; echo 2 > c; git commit -qam 2; git rev-parse HEAD", row["folder"])
    work("merge", row["branch"])
    assert work("remove", row["branch"])[0] == 0
    assert project.sh(f"git -C lib show {commit}:c") == "2"


@pytest.mark.parametrize(
    ("mine", "theirs"), [("x.log", "x.log"), ("x.log", "x.log/a"), ("x/my.log", "x")]
)
def test_a_merge_never_replaces_an_ignored_file(project, work, mine, theirs):
    project.sh(f"mkdir -p $(dirname {mine}); echo mine > {mine}")
    keep(project, f"rm .gitignore; mkdir -p $(dirname {theirs}); echo theirs > {theirs}")
    status, output = work("merge", work.rows()[0]["branch"])
    assert (status, mine in output, project.sh(f"cat {mine}")) == (2, True, "mine")
