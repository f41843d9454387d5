"""What works in the checkout works in a worktree."""

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def nested(project):
    """The submodule `lib` with its own submodule `deep`, whose remotes are out of reach."""
    project.sh(
        """allow="-c protocol.file.allow=always"
        git init -q ~/deep; cd ~/deep; echo deep > d; git add d; git commit -qm Start
        git init -q ~/lib; cd ~/lib; git $allow submodule -q add ~/deep; git commit -qm Start
        cd ~/project; git $allow submodule -q add --name other ~/lib 'a lib'; git commit -qm Lib
        git $allow submodule -q update --init --recursive; rm -rf ~/deep ~/lib"""
    )
    return project


async def test_nested_submodules_are_there_and_are_not_work(nested):
    remote = "git -C 'a lib' remote get-url origin"
    scripts = ("cat 'a lib/deep/d'", "git status --porcelain", "git submodule update", remote)
    assert await nested.outputs(*scripts) == ["deep", "", "", nested.sh(remote)]
    assert nested.worktrees() == nested.notices_at("summary") == []
    assert nested.sh("git status --porcelain; cat 'a lib/deep/d'") == "deep"


async def test_an_edit_in_a_nested_submodule_is_kept(nested):
    await nested.outputs("echo 2 > 'a lib/deep/d'")
    assert "the work in a lib is only there" in nested.notices_at("summary")[0]


async def test_a_commit_in_a_nested_submodule_outlives_its_worktree(nested):
    await nested.outputs("cd a\\ lib/deep; echo 2 > d; git commit -am 2; cd ..; git commit -am 2")
    nested.sh(f"git worktree remove --force {nested.worktrees()[0]}")
    nested.sh(nested.notices_at("summary")[0].partition("to merge it: ")[2])
    assert nested.sh("git submodule -q update --recursive; cat 'a lib/deep/d'") == "2"


async def test_a_submodule_that_lacks_its_commit_is_named(project):
    project.add_submodule()
    project.sh(f"git update-index --cacheinfo 160000,{'1' * 40},lib; git commit -qm Newer")
    assert await project.outputs("ls lib") == [""]
    assert any("lib is empty in the worktree" in text for text in project.notices_at("warning"))


@pytest.mark.real("git-filters")
async def test_lfs_files_have_their_contents_in_submodules_too(project, sealed):
    sealed.require("git-lfs")
    project.add_submodule()
    track = "git lfs track '*.bin'; echo large > x.bin; git add .; git commit -qm Large"
    project.sh(f"git lfs install; (cd lib; {track}); {track}")
    assert await project.outputs("cat x.bin lib/x.bin") == ["large\nlarge"]
    assert project.worktrees() == []
    await project.outputs("echo larger > x.bin")
    project.sh(f"git worktree remove --force {project.worktrees()[0]}")
    project.sh(project.notices_at("summary")[0].partition("to merge it: ")[2])
    assert project.sh("cat x.bin") == "larger"
    assert "oid sha256" in project.sh("git show HEAD:x.bin")


@pytest.mark.real("git-filters")
async def test_git_crypt_files_are_readable_and_saved_encrypted(project, sealed):
    sealed.require("git-crypt")
    project.sh("git-crypt init")
    project.commit({".gitattributes": "secret filter=git-crypt diff=git-crypt", "secret": "one"})
    assert await project.outputs("cat secret", "echo two > secret") == ["one", ""]
    project.sh(project.notices_at("summary")[0].partition("to merge it: ")[2])
    assert project.sh("cat secret; git cat-file blob HEAD:secret | grep -ac GITCRYPT") == "two\n1"
    await project.outputs("git-crypt lock")
    assert (project.folder / ".git/git-crypt/keys/default").exists()


async def test_a_filter_finds_its_state_in_the_git_folder(project):
    project.sh(
        """echo 'y/ab/ba/' > .git/swap.sed; git config filter.swap.required true
        for step in clean smudge
        do git config filter.swap.$step 'sed -f "$(git rev-parse --git-dir)/swap.sed"'; done"""
    )
    project.commit({".gitattributes": "word filter=swap", "word": "aab\n"})
    assert await project.outputs("cat word", "git show HEAD:word") == ["aab", "bba"]
    assert project.worktrees() == []
