"""`[worktree] copy` and `setup`."""

import asyncio
import sys
from pathlib import Path

import pytest

from hmz import flows

pytestmark = pytest.mark.slow


@pytest.fixture
def project(project):
    project.commit({".gitignore": "*.log\n.env\ndeps\nnode_modules\n"})
    project.sh("echo A=1 > .env")
    project.configure(copy=[".env"], setup="mkdir deps; cp .env deps/ready; echo 1 | tee lock >>a")
    return project


async def test_each_worktree_is_set_up_and_what_that_made_is_not_work(project):
    async def body(workspace):
        trees = [workspace, await workspace.derive_worktree()]
        await workspace.exec("cd ..; mkdir deps/__pycache__; touch deps/__pycache__/x.pyc")
        return [await tree.read("../deps/ready") for tree in trees]

    assert await project.run(body, env="worktree", folder="sub") == [b"A=1\n"] * 2
    assert project.worktrees() == project.notices_at("summary") == []


@pytest.mark.parametrize(
    ("work", "merged"),
    [
        ("echo 2 > sub/b", "sub/b"),
        ("echo 2 > lock", "lock"),
        ("echo B=2 >> .env", ""),
        ("echo 2 > deps/results", ""),
    ],
)
async def test_only_what_changed_after_the_set_up_is_kept(project, work, merged):
    await project.outputs(work)
    assert len(project.worktrees()) == 1
    assert project.sh("git log --format= --name-only --branches --not HEAD") == merged


def test_a_failed_set_up_shows_its_output_and_leaves_nothing(project, sealed):
    project.configure(setup="touch made; echo to-$((1+1)); echo to-$((1+2)) >&2; exit 7")
    done = sealed.hmz("exec", "-f", "chat", "-a", "fake", "-e", "workspace=worktree", "task")
    assert done.returncode == 2
    assert all(text in done.stderr for text in ("setup failed with status 7", "to-2", "to-3"))
    assert project.worktrees() == []
    assert project.sh("git for-each-ref --format='%(refname)'") == "refs/heads/main"


async def test_a_cancelled_set_up_leaves_nothing(project):
    project.configure(setup="touch started; sleep 600")

    async def body(workspace):
        deriving = asyncio.create_task(workspace.derive_worktree())
        while not (deriving.done() or list(project.store.glob("*/*/started"))):
            await asyncio.sleep(0.02)
        assert deriving.cancel()
        await asyncio.wait([deriving])

    await project.run(body)
    assert project.worktrees() == project.notices_at("summary") == []


async def test_the_set_up_is_fenced(project):
    project.configure(setup="touch ~/outside")
    with pytest.raises(flows.WorktreeError, match=r"denied|not permitted|Read-only"):
        await project.outputs()
    assert not (Path.home() / "outside").exists()


@pytest.mark.parametrize("pattern", ["../.gitconfig", "/etc/hostname", "~/.gitconfig", "a/../../*"])
async def test_copy_refuses_what_is_outside_the_checkout(project, pattern):
    project.configure(copy=[pattern])
    with pytest.raises(flows.WorktreeError, match="is outside"):
        await project.outputs()
    assert project.worktrees() == []


async def test_copy_takes_only_ignored_files_and_follows_no_link(project):
    project.sh(
        """mkdir deps; echo 1 > 'sub/é x.log'; echo 1 > untracked
        ln -s ~ deps/home; ln -s "$PWD/sub" deps/absolute; ln -s ../sub deps/relative"""
    )
    project.configure(copy=["**/*.log", "deps/", "untracked", "deps/home/*"])
    scripts = (
        "cat sub/*.log",
        "cat untracked",
        "readlink deps/home",
        "pwd -P",
        "realpath deps/[ar]*",
    )
    *found, top, links = await project.outputs(*scripts)
    assert found == ["1", None, str(Path.home())]
    assert links.split() == [f"{top}/sub"] * 2
    assert sum("matches no ignored file" in text for text in project.notices_at("warning")) == 2


@pytest.mark.parametrize("how", ["setup", "copy"])
async def test_a_venv_that_was_made_is_the_active_one(project, how):
    make = f"{sys.executable} -m venv --without-pip .venv"
    if how == "copy":
        project.commit({".gitignore": ".venv"})
        project.sh(
            f"""{make}; printf '#!%s\\nimport sys; print(sys.prefix)' "$PWD/.venv/bin/python" \\
            > .venv/bin/tool; chmod +x .venv/bin/tool"""
        )
    project.configure(**{how: make if how == "setup" else [".venv"]})
    prefix = "tool" if how == "copy" else "python -c 'import sys; print(sys.prefix)'"
    top, *found = await project.outputs("pwd -P", "echo $VIRTUAL_ENV", prefix)
    assert found == [f"{top}/.venv"] * 2
    assert project.worktrees() == []


async def test_without_a_set_up_the_lacking_dependencies_are_named(project):
    project.configure()
    project.sh("mkdir -p sub/node_modules/x out.log; touch sub/node_modules/x/y out.log/y")
    await project.outputs()
    [warning] = project.notices_at("warning")
    assert warning.startswith("the worktree lacks sub/node_modules, which")
    assert "[worktree] setup" in warning


async def test_a_resumed_run_says_when_its_worktree_holds_work(project):
    works = iter(["true", "echo 2 > sub/b", "true"])

    async def body(workspace):
        assert await workspace.read("a") == b"1\n1\n"
        await workspace.exec(next(works))
        raise ZeroDivisionError

    told = []
    for resume in (False, True, True):
        with pytest.raises(ZeroDivisionError):
            await project.run(body, env="worktree", resume=resume)
        told.append(any("earlier work" in text for text in project.notices_at("info")))
    assert told == [False, False, True]
    assert project.sh("git log --format= --name-only --branches --not HEAD") == "sub/b"


async def test_work_in_a_worktree_from_before_set_ups_stays_work(project):
    async def body(workspace):
        await workspace.exec(
            "test -e x.log || { touch x.log; rm -r $(git rev-parse --git-dir)/hmz; }"
        )
        raise ZeroDivisionError

    project.configure(setup="true")
    for resume in (False, True):
        with pytest.raises(ZeroDivisionError):
            await project.run(body, env="worktree", resume=resume)
    assert (project.worktrees()[0] / "x.log").exists()


async def test_a_symlink_cannot_lead_the_workdir_out_of_the_worktree(project):
    project.sh("git switch -qc odd; git rm -qr sub; ln -s ~ sub; git add sub; git commit -qm Link")
    project.sh("git switch -q main")
    with pytest.raises(flows.WorktreeError, match="sub is a symlink"):
        await project.outputs(env="worktree@odd", folder="sub")
    assert project.worktrees() == []
