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


async def rewind_after(project, script):
    """Snapshot, run `script` and rewind. Return the ref that holds what was replaced."""

    async def body(workspace):
        ref = await workspace.snapshot()
        project.sh(script)
        await workspace.rewind(ref)

    await project.run(body)
    return project.notices_at("info")[-1].split()[-1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "change"),
    [
        ("echo '*.csv' > .gitignore", "echo '!*.csv' > data/.gitignore"),
        ("echo '*' > data/.gitignore", "rm data/.gitignore"),
        ("echo data > .git/info/exclude", ": > .git/info/exclude"),
        ("echo data > ~/rules; git config core.excludesFile ~/rules", "rm ~/rules"),
        ("echo data > .git/info/exclude", "git add -f data; git commit -qm Data"),
        ("git init -q data", "rm -rf data/.git"),
        ("git init -q data; git -C data commit -q --allow-empty -m One", "rm -rf data/.git"),
    ],
)
async def test_a_file_that_the_snapshot_left_out_is_never_removed(project, before, change):
    project.sh(f"mkdir data; echo precious > data/mine.csv; {before}")
    await rewind_after(project, f"{change}; echo 2 > a")
    assert project.sh("cat data/mine.csv a").split() == ["precious", "1"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "precious", "blocked"),
    [
        ("rm a; mkdir a", "a/x.log", "a"),
        ("rm a; git init -q a", "a/x", "a"),
        ("rm -r sub; echo sub >> .gitignore", "sub", "sub/b"),
        ("git rm -q --cached a; echo a >> .gitignore", "a", "a"),
        ("mv sub ~; ln -s ~/sub sub; echo sub >> .gitignore", "sub/b", "sub/b"),
    ],
)
async def test_an_ignored_file_in_the_way_stays_with_a_warning(project, change, precious, blocked):
    await rewind_after(project, f"{change}; echo precious > {precious}; touch new")
    assert project.sh(f"cat {precious} .gitignore; test ! -e new").split() == ["precious", "*.log"]
    (warning,) = project.notices_at("warning")
    assert f"did not restore {blocked!r} in" in warning


@pytest.mark.slow
async def test_what_a_rewind_replaces_is_saved_byte_for_byte_and_can_be_rewound_to(project):
    project.sh("git config core.autocrlf input; git config filter.first.clean 'head -n 1'")
    project.sh("echo 'notes filter=first' > .gitattributes")
    commit = "git commit -q --allow-empty -m Later"
    saved = await rewind_after(project, rf"{commit}; printf '2\r\n' > a; seq 3 > notes")
    assert project.sh(f"cat a; test ! -e notes; git log -1 --format=%s {saved}^") == "1\nLater"
    await project.run(lambda workspace: workspace.rewind(saved))
    assert [(project.folder / name).read_bytes() for name in ("a", "notes")] == [
        b"2\r\n",
        b"1\n2\n3\n",
    ]


async def test_a_snapshot_with_no_list_of_ignored_files_goes_by_its_own_rules(project):
    """Version 0.1.0 stored only the commit."""
    project.sh("echo 1 > sub/x.log; mkdir data; echo '*' > data/.gitignore; echo 2 > data/c")
    ref = "refs/hmz/snapshots/earlier/0123456789/1"
    project.sh(f"git update-ref {ref} $(git commit-tree -p @ -m Snapshot -m 'Number 1' @^{{tree}})")
    project.sh("echo '!*.log' > sub/.gitignore; rm data/.gitignore a")
    await project.run(lambda workspace: workspace.rewind(ref))
    saved = project.notices_at("info")[-1].split()[-1]
    assert project.sh(f"cat a sub/x.log; git show {saved}:data/c").split() == ["1", "1", "2"]


@pytest.mark.slow
async def test_work_in_a_submodule_stays_with_a_warning(project):
    project.add_submodule()
    added = "git submodule -q add ~/lib added"
    await rewind_after(project, f"{added}; cd lib; echo 2 > c; git commit -qam Two; echo 3 > d")
    assert project.sh("cat added/c lib/c lib/d; git diff @ .gitmodules").split() == ["1", "2", "3"]
    (warning,) = project.notices_at("warning")
    assert "did not restore 'lib' in" in warning
