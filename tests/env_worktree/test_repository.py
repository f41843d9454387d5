"""Worktrees on branches, and `GitRepoEnvMixin`, on real git."""

import asyncio

import pytest

from hmz.flows import EnvError, MergeConflict, WorktreeError

pytestmark = pytest.mark.slow


@pytest.fixture
def forked(project):
    """The project, with a branch `theirs` that changes `a` and adds `image`."""
    project.sh(r"git checkout -qb theirs; echo theirs > a; printf '\0theirs' > image")
    project.sh("git add .; git commit -qm Theirs; git checkout -q -")
    return project


async def sh(tree, script):
    return (await tree.exec(script, check=True))[1].strip()


async def test_a_branch_is_free_after_a_stop_and_found_again_with_its_changes(project):
    async def first(workspace):
        for name in ("one", "two"):
            tree = await workspace.derive_worktree(branch=f"work/{name}")
            await sh(tree, f"echo {name} > committed")
            await tree.commit(name)
            await sh(tree, f"echo {name} > loose")
        raise KeyError

    async def second(workspace):
        tree = await workspace.derive_worktree(branch="work/two")
        return await sh(tree, "git branch --show-current; cat committed loose by-user")

    with pytest.raises(KeyError):
        await project.run(first, resumable=True)
    project.sh("git checkout -q work/two; echo user > by-user; git add .; git commit -qm User")
    project.sh("git checkout -q -")
    found = await project.run(second, resumable=True, resume=True)
    assert found.split() == ["work/two", "two", "two", "user"]
    assert "refs/heads/work" not in project.sh("git worktree list --porcelain")


async def test_the_locks_of_a_killed_git_do_not_block_a_resumed_run(project):
    async def first(workspace):
        tree = await workspace.derive_worktree(branch="work")
        await sh(tree, "git checkout --detach; touch new $(git rev-parse --git-path index).lock")
        raise KeyError

    async def second(workspace):
        await (await workspace.derive_worktree(branch="work")).commit("Work")

    with pytest.raises(KeyError):
        await project.run(first, resumable=True)
    await project.run(second, resumable=True, resume=True)
    assert project.sh("git diff --name-only HEAD work") == "new"


async def test_a_temporary_worktree_starts_from_where_its_ref_is_after_a_resume(project):
    async def first(workspace):
        await workspace.derive_worktree(ref="moving", temporary=True)
        raise KeyError

    async def second(workspace):
        return await (await workspace.derive_worktree(ref="moving", temporary=True)).head()

    project.sh("git branch moving HEAD~")
    with pytest.raises(KeyError):
        await project.run(first, resumable=True)
    project.sh("git branch --force moving HEAD")
    started_from = await project.run(second, resumable=True, resume=True)
    assert started_from == project.sh("git rev-parse moving")


async def test_a_branch_that_is_in_use_or_badly_named_is_refused(project):
    async def body(workspace):
        await workspace.derive_worktree(branch="mine")
        for name in (project.sh("git branch --show-current"), "mine", "-f", "a..b", "HEAD"):
            with pytest.raises(WorktreeError, match=r"checked out|cannot be a branch"):
                await workspace.derive_worktree(branch=name)
            with pytest.raises(EnvError, match=r"checked out|cannot be a branch"):
                await workspace.advance(name, "HEAD")

    await project.run(body)
    assert project.worktrees() == []


async def test_removal_keeps_work_under_a_ref_but_not_a_temporary_worktrees(project):
    async def body(workspace):
        clean, dirty = [await workspace.derive_worktree(branch=name) for name in "xy"]
        temporary = await workspace.derive_worktree(temporary=True)
        for tree in (dirty, temporary):
            await sh(tree, "echo work > new")
        with pytest.raises(WorktreeError, match="not a worktree"):
            await workspace.remove_worktree(workspace)
        refs = [await workspace.remove_worktree(one) for one in (clean, dirty, temporary, dirty)]
        await workspace.derive_worktree(branch="y")
        return refs

    clean, dirty, temporary, again = await project.run(body, folder="sub")
    assert (clean, temporary, again) == (None, None, None)
    assert project.sh(f"git show {dirty}:sub/new") == "work"
    assert project.worktrees() == project.notices_at("summary") == []


async def test_commits_and_merges_need_no_identity_and_run_no_hook_or_signer(forked):
    forked.sh("""
        git config --global --remove-section user || true; git config user.useConfigOnly true
        git config commit.gpgSign true; git config gpg.program false
        git config merge.ff only; git config merge.verifySignatures true
        mkdir -p .git/hooks
        for name in pre-commit commit-msg pre-merge-commit reference-transaction; do
            printf '#!/bin/sh\nexit 1' > .git/hooks/$name; chmod +x .git/hooks/$name
        done""")

    async def work(workspace, name):
        tree = await workspace.derive_worktree(branch=name)
        assert await tree.commit("Nothing") is None
        await sh(tree, "echo 1 > new; mkdir __pycache__; touch __pycache__/x.pyc")
        assert "+++ b/new" in await tree.diff()
        assert await tree.commit("# -m $(x)") == await tree.head()
        await tree.merge("theirs")
        assert "b/a" not in await tree.diff("theirs")
        assert await workspace.remove_worktree(tree) == name

    await forked.run(lambda workspace: asyncio.gather(*(work(workspace, one) for one in "xy")))
    assert forked.sh("git log --first-parent -2 --format=%s y") == "Merge theirs\n# -m $(x)"
    assert forked.sh("git diff --name-only theirs y") == "new"


async def test_a_conflict_is_undone_or_kept_and_cannot_be_committed_unresolved(forked):
    async def refused(action):
        with pytest.raises(MergeConflict) as caught:
            await action
        return caught.value.files

    async def body(workspace):
        tree = await workspace.derive_worktree(branch="ours")
        await sh(tree, r"echo ours > a; printf '\0ours' > image")
        before = await tree.commit("Ours")
        await sh(tree, "echo dirty > sub/b")
        assert await refused(tree.merge("theirs")) == ["a", "image"]
        assert await sh(tree, "git status --short") == "M sub/b"
        assert await refused(workspace.derive_worktree(ref="ours", merge="theirs"))

        await refused(tree.merge("theirs", keep_conflicts=True))
        assert await refused(tree.commit("Merge")) == ["a", "image"]
        await sh(tree, "git commit -qam 'With markers'")
        assert await refused(tree.commit("Merge")) == ["a"]

        await sh(tree, f"git reset -q --hard {before}")
        await refused(tree.merge("theirs", keep_conflicts=True))
        await sh(tree, "echo both > a; git add image")
        await tree.commit("Resolved")

    await forked.run(body)
    assert forked.sh("git merge-base --is-ancestor theirs ours; git show ours:a") == "both"
    assert len(forked.worktrees()) == 1


@pytest.mark.parametrize(
    "wander", ["checkout -q theirs", "checkout -q --detach", "checkout -q --orphan new"]
)
async def test_a_commit_goes_to_the_worktrees_branch_wherever_the_agent_went(forked, wander):
    theirs = forked.sh("git rev-parse theirs")

    async def body(workspace):
        tree = await workspace.derive_worktree(branch="ours")
        await sh(tree, f"git {wander}; echo work > new")
        await tree.commit("Work")

    await forked.run(body)
    assert forked.sh("git show ours:new; git rev-parse theirs").split() == ["work", theirs]


async def test_what_the_setup_made_is_not_committed_or_shelved_and_blocks_no_merge(forked):
    forked.configure(setup="echo lock >> a; echo made | tee made > image")

    async def body(workspace):
        tree = await workspace.derive_worktree(branch="ours")
        assert (await tree.commit("Nothing"), await tree.shelve()) == (None, None)
        await sh(tree, "echo litter | tee litter > sub/b")
        shelved = await tree.shelve()
        assert await sh(tree, f"ls; cat sub/b; git show {shelved}:litter") == (
            "a\nimage\nmade\nsub\n1\nlitter"
        )
        assert await tree.merge("theirs") == await tree.commit_of("theirs")

    await forked.run(body)


async def test_an_unborn_head_gets_a_first_commit_and_a_branch_only_moves_forward(project):
    project.sh("git branch old; git checkout -q --orphan fresh")

    async def body(workspace):
        with pytest.raises(EnvError, match="no commit yet"):
            await workspace.head()
        assert "+++ b/a" in await workspace.diff()
        first = await workspace.commit("First")
        with pytest.raises(EnvError, match="has commits that"):
            await workspace.advance("old", first)

    await project.run(body)
    assert project.sh("git log --format=%s; git status --short") == "First"


async def test_a_worktree_that_lost_its_git_file_does_not_commit_to_the_checkout_above(project):
    async def body(workspace):
        tree = await workspace.derive_worktree(dir="inner")
        await sh(tree, "rm .git")
        with pytest.raises(WorktreeError, match="no longer a worktree"):
            await tree.commit("Oops")

    await project.run(body)
