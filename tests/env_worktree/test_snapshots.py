import asyncio

import pytest

from hmz import flows

GIT_STATE = "cksum .git/index; git rev-parse HEAD; git branch; git stash list"
FILES = "find . -name .git -prune -o -type f -exec cksum {} + | sort; find . -type l; ls -l a"


async def test_rewind_restores_tracked_and_untracked_files_and_leaves_ignored_ones(project):
    project.sh("echo 2 > a; git add a; echo 3 > a; echo u > 'é *'; ln -s a link; echo 1 > x.log")
    project.sh("echo 1 > tracked.log; git add -f tracked.log; touch -t 202001010000 a")
    state, files = project.sh(GIT_STATE), project.sh(FILES)

    async def body(workspace):
        ref = await workspace.snapshot()
        assert (project.sh(GIT_STATE), project.sh(FILES)) == (state, files)
        await workspace.exec(
            "rm -r sub é* link; touch sub; mkdir new; touch new/c; : > tracked.log"
        )
        await workspace.exec("echo '*.tmp' > .gitignore; touch y.tmp")
        await workspace.rewind(ref)

    await project.run(body)
    project.sh("rm y.tmp; test ! -e new")
    assert (project.sh(GIT_STATE), project.sh(FILES)) == (state, files)


async def test_a_subfolder_rewinds_only_itself(project):
    async def body(workspace):
        ref = await workspace.snapshot()
        await workspace.exec("echo 2 | tee b c ../a ../d")
        await workspace.rewind(ref)

    await project.run(body, folder="sub")
    assert project.sh("git status --porcelain").split() == ["M", "a", "??", "d"]


async def test_a_repository_with_no_commit_and_no_file_rewinds(project):
    project.sh("rm -rf .git .gitignore a sub; git init -q")

    async def body(workspace):
        ref = await workspace.snapshot()
        await workspace.rewind(ref)
        await workspace.write("a", b"1")
        await workspace.rewind(ref)

    await project.run(body)
    assert project.sh("ls -A") == ".git"


async def test_snapshots_are_listed_in_order_for_their_own_folder_under_any_name(project):
    async def body(workspace):
        names = ["z", None, "../x", "-f", "2", "Z", "a\nb.lock"]
        refs = await asyncio.gather(*map(workspace.snapshot, names))
        tree = await workspace.derive_worktree()
        assert await tree.snapshots() == []
        assert await tree.snapshot("z") not in refs
        assert await workspace.snapshots() == refs
        await workspace.write("a", b"2")
        await workspace.rewind("../x")
        for ref in ("nonsense", "--hard", ""):
            with pytest.raises(flows.RewindError, match="is not a snapshot"):
                await workspace.rewind(ref)
        return await workspace.read("a")

    assert await project.run(body) == b"1\n"


async def test_a_snapshot_waits_for_a_lock(project):
    async def body(workspace):
        lock = project.folder / f".git/{await workspace.snapshot('again')}.lock"
        lock.touch()
        await workspace.write("a", b"2")
        asyncio.get_running_loop().call_later(0.7, lock.unlink)
        return await workspace.snapshot("again")

    assert project.sh(f"git show {await project.run(body)}:a") == "2"


async def test_a_nested_repository_with_no_commit_is_skipped(project):
    async def body(workspace):
        await workspace.exec("git init -q tool; echo 1 > tool/c")
        ref = await workspace.snapshot()
        await workspace.write("a", b"2")
        await workspace.rewind(ref)

    await project.run(body)
    assert project.sh("cat a tool/c").split() == ["1", "1"]


async def test_an_ignored_workdir_is_refused_rather_than_saved_as_nothing(project):
    project.sh("mkdir -p out.log/in; echo 1 > out.log/in/c")
    with pytest.raises(flows.RewindError, match="is ignored"):
        await project.run(lambda workspace: workspace.snapshot(), folder="out.log/in")


@pytest.mark.parametrize("flag", ["assume-unchanged", "skip-worktree"])
async def test_an_edit_that_git_was_told_to_overlook_is_restored(project, flag):
    project.sh(f"git update-index --{flag} a; echo mine > a")
    state = project.sh(GIT_STATE)

    async def body(workspace):
        ref = await workspace.snapshot()
        await workspace.write("a", b"theirs")
        await workspace.rewind(ref)

    await project.run(body)
    assert (project.sh("cat a"), project.sh(GIT_STATE)) == ("mine", state)


async def test_a_sparse_checkout_stays_sparse(project):
    project.sh("git sparse-checkout set --sparse-index other")

    async def body(workspace):
        ref = await workspace.snapshot()
        await workspace.write("outside/c", b"1")
        await workspace.rewind(ref)
        return ref

    assert project.sh(f"git diff HEAD {await project.run(body)}; ls") == "a"
