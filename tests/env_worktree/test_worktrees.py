import asyncio
from pathlib import Path

import pytest

from hmz import flows
from hmz.sdk import Hmz

pytestmark = pytest.mark.slow

COMMIT = "echo 2 > a && git commit -qam Second"


async def test_sixteen_at_once_succeed_while_git_is_locked(project):
    locks = [project.folder / f".git/{name}.lock" for name in ("index", "config", "packed-refs")]

    async def body(workspace):
        for lock in locks:
            lock.touch()
            asyncio.get_running_loop().call_later(0.3, lock.unlink)
        trees = await asyncio.gather(*(workspace.derive_worktree() for _ in range(16)))
        assert [await tree.read("a") for tree in trees] == [b"1\n"] * 16
        assert len({tree.workdir for tree in trees}) == len(project.worktrees()) == 16

    await project.run(body)
    assert (
        project.worktrees() == list(project.store.iterdir()) == project.notices_at("summary") == []
    )


async def test_work_is_kept_and_merges_as_the_summary_says(project):
    works = ["echo 2 > sub/b", "echo new > c", f"{COMMIT} && echo new > d"]

    async def body(workspace):
        trees = [await workspace.derive_worktree() for _ in works]
        for tree, work in zip(trees, works, strict=True):
            await tree.exec(work)
        return [str(tree.workdir) for tree in trees]

    folders = await project.run(body)
    assert project.sh("git status --porcelain; git branch") == "* main"
    for folder, note in zip(folders, project.notices_at("summary"), strict=True):
        assert folder in note
        project.sh(f"git worktree remove --force {folder}; git gc -q --prune=now")
        project.sh(note.partition("to merge it: ")[2] + " --no-edit")
    assert project.sh("cat a sub/b c d").split() == ["2", "2", "new", "new"]


@pytest.mark.parametrize("work", ["echo 1 > x.log", f"{COMMIT}; git reset --hard @~", "rm .git"])
async def test_work_that_is_easy_to_overlook_is_kept(project, work):
    async def body(workspace):
        tree = await workspace.derive_worktree()
        await tree.exec(work)
        return Path(tree.workdir)

    folder = await project.run(body)
    [note] = project.notices_at("summary")
    assert str(folder) in note
    assert (folder / "a").exists()


async def test_a_resumed_run_finds_its_worktrees_though_the_checkout_moved_on(project):
    seen = []

    async def body(workspace):
        used, unused = await asyncio.gather(
            workspace.derive_worktree(), workspace.derive_worktree()
        )
        await used.exec("echo more >> notes")
        seen.append((used.workdir, unused.workdir, await unused.read("a")))
        if len(seen) == 1:
            raise ZeroDivisionError
        return await used.read("notes")

    with pytest.raises(ZeroDivisionError):
        await project.run(body, resumable=True)
    assert project.worktrees() == [seen[0][0]]
    project.sh(COMMIT)
    assert await project.run(body, resumable=True, resume=True) == b"more\nmore\n"
    assert seen[0] == seen[1]


async def test_ref_dir_and_subfolder(project):
    project.sh("git tag -am old v1; echo 2 > sub/b; git commit -qam Second")

    async def body(workspace):
        tree = await workspace.derive_worktree(ref="v1", dir="~/-f $x é")
        assert tree.workdir == Path.home() / "-f $x é/sub"
        assert await tree.read("b") == b"1\n"
        for folder in ("~/-f $x é", "."):
            with pytest.raises(flows.WorktreeError, match="not empty"):
                await workspace.derive_worktree(dir=folder)
        for ref in ("-f", "../x", "--help", "^HEAD", "a\0b", "HEAD:a"):
            with pytest.raises(flows.WorktreeError, match="is not a branch"):
                await workspace.derive_worktree(ref=ref)

    await project.run(body, folder="sub")
    assert project.worktrees() == []


async def test_no_hook_runs_and_no_identity_or_clean_environment_is_needed(project, monkeypatch):
    project.sh(
        f"""printf '#!/bin/sh\\ntouch {project.folder}/../ran\\n' > .git/trap; chmod +x .git/trap
        mkdir -p .git/hooks
        for hook in post-checkout reference-transaction post-index-change pre-commit
        do cp .git/trap .git/hooks/$hook; done
        rm ~/.gitconfig; git config user.useConfigOnly true; git config commit.gpgSign true
        git config core.fsmonitor $PWD/.git/trap"""
    )
    for name in ("GIT_DIR", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_GLOB_PATHSPECS"):
        monkeypatch.setenv(name, "1")

    async def body(workspace):
        tree = await workspace.derive_worktree()
        await tree.write("c", b"new")
        await tree.rewind(await tree.snapshot())
        await tree.derive_temp_clone("copy")

    await project.run(body)
    assert "git merge" in project.notices_at("summary")[0]
    assert "unset GIT_DIR, GIT_INDEX_FILE" in project.notices_at("warning")[0]
    assert not (project.folder.parent / "ran").exists()


async def test_the_kind_moves_called_flows_too_and_says_how_to_merge(project):
    project.sh("echo dirty > a")

    async def body(workspace):
        assert (workspace.backend, await workspace.read("../a")) == ("worktree", b"1\n")
        await project.flow(lambda inner_workspace: inner_workspace.write("c", b"new"))(
            "task", agents={}, envs={}, params={}
        )

    await project.run(body, env="worktree", folder="sub")
    assert "uncommitted changes" in project.notices_at("warning")[0]
    assert project.sh("git status --porcelain") == "M a"
    project.sh(project.notices_at("summary")[0].partition("to merge it: ")[2])
    assert project.sh("cat sub/c") == "new"


def test_what_a_flow_does_by_itself_stays_out_of_the_checkout_too(project, sealed):
    (sealed.home / "own.py").write_text(
        "import subprocess\nfrom hmz.agents import AgentBase\nfrom hmz.flows import flow\n@flow\n"
        "def run(agents: tuple[AgentBase], task):\n"
        "    open('opened', 'w').close()\n    subprocess.run(['touch', 'touched'])\n"
    )
    done = sealed.hmz("exec", "-f", "~/own.py", "-a", "fake", "-e", "workspace=worktree", "task")
    assert (done.returncode, project.sh("git status --porcelain")) == (0, "")
    project.sh(done.stdout.partition("to merge it: ")[2].splitlines()[0])
    assert project.sh("ls opened touched").split() == ["opened", "touched"]


async def test_the_kind_takes_a_ref_with_a_slash_and_cleans_up_after_a_failure(project):
    project.sh(f"git branch fix/login; {COMMIT}")

    async def body(workspace):
        raise LookupError(await workspace.read("a"))

    with pytest.raises(LookupError, match="1"):
        await project.run(body, env="worktree@fix/login")
    assert project.worktrees() == list(project.store.iterdir()) == []


async def test_a_worktree_deleted_between_resumptions_comes_back_with_its_work(project):
    async def body(workspace):
        if (await workspace.exec("echo more >> notes; test $(wc -l < notes) = 2"))[0]:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        await project.run(body, env="worktree")
    project.sh(f"rm -r {project.worktrees()[0]}")
    await project.run(body, resume=True)
    project.sh(project.notices_at("summary")[0].partition("to merge it: ")[2])
    assert project.sh("cat notes") == "more\nmore"


@pytest.mark.parametrize(
    ("setup", "cause"),
    [("rm -rf .git", "not in a git repository"), ("rm -rf .git; git init -q", "has no commit")],
)
def test_a_folder_with_nothing_to_start_from_is_refused(project, sealed, setup, cause):
    project.sh(setup)
    done = sealed.hmz("exec", "-f", "chat", "-a", "fake", "-e", "workspace=worktree", "task")
    assert done.returncode == 2
    assert cause in done.stderr


async def test_without_this_distribution_its_mixins_are_refused_with_its_name(project):
    hmz = Hmz()
    hmz.plugins.env_extensions.clear()
    with pytest.raises(flows.CapabilityMissing, match="install hmz-env-worktree"):
        await hmz.run(project.flow(None), "task")


async def test_an_untouched_worktree_inside_another_is_not_taken_for_work(project):
    async def body(workspace):
        await (await workspace.derive_worktree()).derive_worktree(dir="inner")

    await project.run(body)
    assert project.worktrees() == project.notices_at("summary") == []


async def test_commits_that_head_has_left_outlive_their_worktree(project):
    project.sh("git config core.logAllRefUpdates false")

    async def body(workspace):
        tree = await workspace.derive_worktree()
        _, commit, _ = await tree.exec(f"{COMMIT}; git rev-parse HEAD; git checkout -q @~")
        return tree.workdir, commit.strip()

    folder, commit = await project.run(body)
    project.sh(f"git worktree remove --force {folder}; git gc -q --prune=now")
    assert project.sh(f"git show {commit}:a") == "2"
    assert project.sh(f"git for-each-ref --format='%(refname)' --contains {commit}") in (
        project.notices_at("summary")[0].split()
    )


async def test_work_beside_a_new_repository_can_be_merged(project):
    async def body(workspace):
        await workspace.exec("git init -q tool; echo 1 > tool/c; echo 2 > a")

    await project.run(body, env="worktree")
    project.sh(project.notices_at("summary")[0].partition("to merge it: ")[2])
    assert project.sh("cat a") == "2"


@pytest.mark.parametrize(
    ("setup", "work"),
    [
        ("git config core.ignoreStat true", ""),
        ("", "git update-index --assume-unchanged sub/b"),
        ("", "git update-index --skip-worktree sub/b"),
        ("mkdir o; touch o/c; git add o; git commit -qm O; git sparse-checkout set x", "mkdir sub"),
        ("git config --global safe.bareRepository explicit", ""),
        ("git branch hmz", ""),
    ],
    ids=["ignoreStat", "assume-unchanged", "skip-worktree", "sparse", "explicit", "branch-hmz"],
)
async def test_work_can_be_merged_however_git_is_set_up(project, setup, work):
    project.sh(setup)
    await project.run(lambda workspace: workspace.exec(f"{work}\necho 2 > sub/b"), env="worktree")
    [note] = project.notices_at("summary")
    assert project.sh(f"git diff --name-status HEAD {note.rpartition(' ')[2]}") == "M\tsub/b"


@pytest.mark.parametrize(
    ("work", "named"),
    [
        ("echo 2 > lib/new", "lib"),
        ("echo 2 > lib/c", "lib"),
        ("git submodule -q deinit lib; echo 2 > lib/c", "lib"),
        ("git init -q tool; echo 2 > tool/c", "tool"),
        ("git init -q tool; git -C tool commit --allow-empty -m Start", "tool"),
        ("git -C lib branch mine", None),
    ],
)
async def test_work_in_another_repository_is_kept_and_named(project, work, named):
    project.add_submodule()
    project.sh("git config submodule.lib.ignore all")
    await project.run(lambda workspace: workspace.exec(work), env="worktree")
    [note], [folder] = project.notices_at("summary"), project.worktrees()
    assert note.startswith(f"work is kept in {folder}")
    assert (f"the work in {named}" if named else "only ignored files") in note


async def test_a_submodules_new_commit_outlives_its_worktree(project):
    project.add_submodule()
    work = "git submodule update --init; cd lib; echo 2 > c; git commit -qam Second"
    await project.run(lambda workspace: workspace.exec(work), env="worktree")
    [note], [folder] = project.notices_at("summary"), project.worktrees()
    assert "the work in" not in note
    project.sh(f"git worktree remove --force {folder}; git -C lib gc -q --prune=now")
    project.sh(note.partition("to merge it: ")[2])
    assert project.sh("git submodule -q update; cat lib/c") == "2"


async def test_a_workdir_that_no_commit_has_is_warned_of(project):
    project.sh("mkdir out.log; echo 1 > out.log/c")
    await project.run(lambda workspace: workspace.exec("true"), env="worktree", folder="out.log")
    assert "starts empty" in project.notices_at("warning")[0]


async def test_creating_and_removing_a_worktree_is_logged(project, caplog):
    caplog.set_level("DEBUG", "hmz.env.worktree")

    async def body(workspace):
        return str((await workspace.derive_worktree()).workdir)

    folder = await project.run(body)
    assert f"created the worktree {folder} at {project.sh('git rev-parse HEAD')}" in caplog.messages
    assert f"finalized the worktree {folder}: removed" in caplog.messages


async def test_uncommitted_settings_are_not_warned_of_since_they_apply(project):
    project.sh("mkdir .hmz; echo 'max_turns = 2' > .hmz/config.toml")
    await project.run(lambda workspace: workspace.read("a"), env="worktree")
    assert project.notices_at("warning") == []


@pytest.mark.parametrize("folder", [None, "../beside"])
async def test_a_worktree_with_a_read_only_folder_is_removed(project, folder):
    async def body(workspace):
        tree = await workspace.derive_worktree(dir=folder)
        await tree.exec("mkdir -p cache.log/module; chmod -R a-w cache.log", check=True)
        await workspace.remove_worktree(tree)

    await project.run(body)
    assert (project.worktrees(), list(project.store.glob("*"))) == ([], [])
