import os
import signal
import sys
from pathlib import Path

import pytest

from hmz import flows
from hmz.plugins import EnvExtension, EnvExtensionSpec, hookimpl
from hmz.sdk import Hmz

pytestmark = pytest.mark.slow

CRASHING = """
import os, signal
from hmz.flows import *
class Here(LocalEnv, BashEnvMixin, GitWorktreeEnvMixin, ScratchDirEnvMixin): ...
class Envs(EnvCollection):
    workspace: Here
@flow(agents=AgentCollection, envs=Envs, params=FlowParams)
async def crashing(task, *, agents, envs, params, ctx):
    here = envs["workspace"]
    await here.derive_worktree()
    await here.derive_scratch("notes")
    await (await here.derive_worktree()).exec("echo derived > new")
    await here.exec("echo role > a")
    os.kill(os.getpid(), signal.SIGKILL)
"""


async def fail(workspace):
    raise ZeroDivisionError


def test_pruning_a_crashed_run_saves_its_work_and_removes_the_rest(project, sealed, tmp_path):
    def hmz(*arguments):
        return sealed.run(sys.executable, "-m", "hmz", *arguments)

    (file := tmp_path / "crashing.py").write_text(CRASHING)
    crashed = hmz("exec", "-f", str(file), "-e", "workspace=worktree", "go")
    assert crashed.returncode == -signal.SIGKILL, crashed.stderr
    run = Hmz().runs.get("last").id
    prune = ("runs", "prune", "--older-than", "0", "--unfinished")
    hmz(*prune, "--dry-run")
    assert (len(project.worktrees()), project.sh("git for-each-ref refs/heads/hmz")) == (3, "")

    pruned = hmz(*prune)
    assert pruned.returncode == 0, pruned.stderr
    derived, role = [line.split()[-1] for line in pruned.stdout.splitlines() if "and as" in line]
    assert role == f"hmz/{run}/workspace"
    assert project.sh(f"git show {derived}:new {role}:a").split() == ["derived", "role"]
    assert sorted((project.store / run).iterdir()) == sorted(project.worktrees())
    assert (len(project.worktrees()), os.listdir(Hmz().runs.folder)) == (2, [])


async def test_removing_a_stopped_run_removes_what_it_kept_for_resuming(project):
    async def body(workspace):
        await workspace.derive_temp_clone("copy")
        await fail(workspace)

    with pytest.raises(ZeroDivisionError):
        await project.run(body, resumable=True)
    assert os.listdir(project.store)
    assert Hmz().runs.remove("last") == []
    assert not os.listdir(project.store)


async def test_removing_a_run_leaves_a_later_worktree_in_the_same_folder(project):
    async def body(workspace):
        await workspace.derive_worktree(dir="../tree")
        await fail(workspace)

    async def later(workspace):
        tree = await workspace.derive_worktree(dir="../tree")
        Hmz().runs.remove(earlier)
        return Path(tree.workdir).exists()

    with pytest.raises(ZeroDivisionError):
        await project.run(body)
    earlier = Hmz().runs.get("last").id
    assert await project.run(later)


async def test_a_record_is_kept_if_its_work_cannot_be_saved(project):
    class Full(EnvExtension):
        async def settle(self, local):
            raise OSError("the disk is full")

    class Plugin:
        @hookimpl
        def hmz_env_extensions(self):
            return [EnvExtensionSpec(name="full", implementation=Full, mixins=[])]

    with pytest.raises(ZeroDivisionError):
        await project.run(fail)
    hmz = Hmz()
    hmz.plugins.register(Plugin(), "full")
    with pytest.raises(flows.RecordError, match=r"was kept.*the disk is full"):
        hmz.runs.remove("last")
    assert hmz.runs.get("last").status == "failed"


async def test_a_worktree_on_another_machine_is_named(project):
    with pytest.raises(ZeroDivisionError):
        await project.run(fail)
    runs = Hmz().runs
    with runs.path(runs.get("last").id).open("a") as record:
        record.write(
            '{"type":"pinned","at":1,"name":"derived worktree ssh@box:/w/1","value":"{}"}\n'
        )
    (note,) = runs.remove("last")
    assert "ssh@box:/w/1 is kept there" in note


async def test_a_worktree_that_was_removed_from_another_machine_is_not_named(project, cluster):
    async def body(first, second):
        await first.derive_worktree()
        await fail(first)

    with pytest.raises(ZeroDivisionError):
        await cluster(body)
    assert project.worktrees() == []
    assert Hmz().runs.remove("last") == []
