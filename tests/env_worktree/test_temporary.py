from pathlib import Path

import pytest

from hmz import flows


def call(project, body, workspace):
    return project.flow(body)("task", agents={}, envs={"workspace": workspace}, params={})


async def test_folders_are_distinct_for_any_id_and_are_removed_with_their_call(project):
    project.sh("echo dirty > a; echo 1 > x.log; ln -s a link")

    async def inner(workspace):
        copy = await workspace.derive_temp_clone("../x")
        assert (await copy.exec("cat a x.log; readlink link"))[1] == "dirty\n1\na\n"
        await copy.exec("git commit -qam Copy; mkdir -p locked/in; chmod -R a-w locked")
        assert (await workspace.derive_temp_clone("../x")).workdir == copy.workdir
        with pytest.raises(flows.TempCloneBusy):
            await call(
                project,
                lambda inner_workspace: inner_workspace.derive_temp_clone("../x"),
                workspace,
            )
        scratch = [
            await workspace.derive_scratch(id) for id in ("../x", "-f", "", "x" * 999, "a\0")
        ]
        assert await scratch[0].exec("ls -A") == (0, "", "")
        return {Path(one.workdir) for one in (copy, *scratch)}

    async def body(workspace):
        folders = await call(project, inner, workspace)
        assert len(folders) == 6
        assert all(one.is_relative_to(project.store) and not one.exists() for one in folders)

    await project.run(body)
    assert project.sh("git log -1 --format=%s") == "Files"
    assert list(project.store.iterdir()) == []


async def test_a_destroyed_folder_is_made_afresh(project):
    async def body(workspace):
        await (await workspace.derive_temp_clone("x")).write("a", b"2")
        await workspace.destroy_temp_clone("x")
        await workspace.destroy_scratch("never made")
        return await (await workspace.derive_temp_clone("x")).read("a")

    assert await project.run(body) == b"1\n"


async def test_folders_stay_while_the_run_can_resume(project):
    async def body(workspace):
        for folder in (await workspace.derive_scratch("x"), await workspace.derive_temp_clone("x")):
            _, lines, _ = await folder.exec("echo more >> notes; cat notes")
            seen.append(lines.count("more"))
        return 1 / (len(seen) - 2)

    seen = []
    with pytest.raises(ZeroDivisionError):
        await project.run(body, resumable=True)
    await project.run(body, resumable=True, resume=True)
    assert seen == [1, 1, 2, 2]
    assert list(project.store.iterdir()) == []


async def test_a_commit_in_the_copy_of_a_worktree_does_not_move_the_worktree(project):
    async def body(workspace):
        await workspace.exec("echo 2 > a; git commit -qam Detached; echo 3 > a")
        copy = await workspace.derive_temp_clone("x")
        _, log, _ = await copy.exec("git status -s; git commit -qam Copy; git log -2 --format=%s")
        return log.split(), (await workspace.exec("git log -1 --format=%s"))[1]

    assert await project.run(body, env="worktree") == (["M", "a", "Copy", "Detached"], "Detached\n")


@pytest.mark.parametrize("is_store_linked", [False, True])
async def test_a_copy_stays_if_a_worktree_has_its_commits_there(project, is_store_linked):
    if is_store_linked:
        project.sh(f"mkdir -p ~/big {project.store.parent}; ln -s ~/big {project.store}")

    async def body(workspace):
        tree = await (await workspace.derive_temp_clone("x")).derive_worktree()
        await tree.exec("git commit -q --allow-empty -m Precious")
        return tree.workdir

    assert project.sh("git log -1 --format=%s", await project.run(body)) == "Precious"


async def test_a_scratch_folder_stays_only_while_a_worktree_in_it_holds_work(project):
    async def body(workspace):
        folders = []
        for id in ("used", "unused"):
            scratch = await workspace.derive_scratch(id)
            folders.append(Path(scratch.workdir, "tree"))
            await workspace.derive_worktree(dir=str(folders[-1]))
        (folders[0] / "c").write_text("precious")
        return folders

    used, unused = await project.run(body)
    assert (used / "c").read_text() == "precious"
    assert not unused.parent.exists()
    assert project.worktrees() == [used]
    assert "git merge" in project.notices_at("summary")[0]


async def test_git_in_a_copy_reaches_no_repository_of_the_original(project):
    project.add_submodule()
    project.sh("git worktree add -q inner; git -C inner submodule -q update --init")
    project.sh("git config core.worktree $PWD")
    each = "for folder in inner/lib inner lib .; do (cd $folder; {}) || exit; done"
    heads = project.sh(each.format("git rev-parse HEAD"))

    async def body(workspace):
        copy = await workspace.derive_temp_clone("copy")
        return await copy.exec(each.format("touch new; git add new && git commit -qm New"))

    assert await project.run(body) == (0, "", "")
    assert project.sh(each.format("git rev-parse HEAD")) == heads
