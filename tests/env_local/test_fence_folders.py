"""Tests the temporary folders and the caches that the real fence opens."""

import os
import sys

import pytest

from hmz.config._settings import find_folders
from hmz.flows import Permission, PermissionKind
from hmz.flows.errors import EnvUnavailable
from hmz_env_local._supervisor import folders

NONE, READ, ALL = PermissionKind
READER = Permission(local=READ)
# Starts the supervisor in a Landlock domain that allows every file. No process in one can mount.
WITHOUT_MOUNTS = (
    sys.executable,
    "-c",
    "import os, sys; from hmz_env_local._supervisor import landlock;"
    "landlock.restrict({'/': 2}); os.execv(sys.argv[1], sys.argv[1:])",
)
linux = pytest.mark.skipif(sys.platform != "linux", reason="tests Landlock's limits")


def scratch(*folders):
    """Return a script that makes, moves and removes a file and a folder in each of `folders`."""
    steps = "echo x >$f && mkdir $f.d && mv $f $f.d/ && rm -r $f.d"
    return " && ".join(f"f={folder}/new-{os.urandom(8).hex()} && {steps}" for folder in folders)


async def skip_without_mounts(box):
    trial = ["unshare", "--mount", *["--map-root-user"] * bool(box.user or os.geteuid()), "true"]
    if sys.platform == "linux" and (await box.run(trial, cwd="/")).status != 0:
        pytest.skip("this machine allows no mount namespace")


async def test_temporary_folders_are_writable_around_what_is_protected(boxes):
    top, own, project, other_role = (boxes.folder() for _ in range(4))
    (top / "tmp").mkdir()
    (top / "tmp").chmod(0o777)
    box = await boxes.open(top, HMZ_HOME=f"{own}/hmz", TMPDIR=f"{top}/tmp")
    await skip_without_mounts(box)
    await box.prepare(f"mkdir -p $HMZ_HOME/work/run; touch {project}/file")
    box.protect(str(other_role))
    script = scratch("/tmp", "/var/tmp", "$TMPDIR", top / "tmp")
    for permission in (Permission(), READER):
        assert await box.run_fenced(script, permission, project) == ""
    protected = ["~", f"{own}/hmz", f"{own}/hmz/work/run", box.run_folder, project, other_role]
    attempts = [f"! touch {folder}/new" for folder in (*protected, ".")]
    attempts += [f"! mv {folder} {folder}.moved" for folder in (top, own, project)]
    attempts += ["! rm file", "! ln file $TMPDIR/hard"]
    assert await box.run_fenced(" && ".join(attempts), READER, project) == ""
    await box.prepare(f"touch ~/new {project}/new")


async def test_a_checkout_in_tmp_is_protected_from_its_worktree(boxes, box):
    checkout = boxes.folder()
    await box.prepare(f"git clone -q ~/work {checkout}; git -C {checkout} worktree add -q ~/linked")
    linked = box.top / "home/linked"
    assert await box.run_fenced("git commit --allow-empty -qm more", workdir=linked) == ""
    assert await box.denies(f"echo x >{checkout}/file", workdir=linked)


@pytest.mark.slow
async def test_a_role_that_cannot_read_the_system_gets_only_its_tmpdir(box):
    permission = Permission(system=NONE)
    assert await box.run_fenced(scratch("$TMPDIR"), permission) == ""
    assert await box.denies("ls /tmp/", permission)


@linux
@pytest.mark.slow
async def test_without_mounts_only_a_folder_with_protected_paths_stays_closed(boxes):
    box = await boxes.open(launcher=WITHOUT_MOUNTS)
    assert await box.run_fenced(scratch("/var/tmp", "$TMPDIR", ".")) == ""
    for attempt in (scratch("/tmp"), scratch("~"), scratch(box.run_folder)):
        assert await box.denies(attempt)
    assert await box.run_fenced("[[ $JAVA_TOOL_OPTIONS == *$TMPDIR* ]]") == ""

    elsewhere = await boxes.open(boxes.folder("/var/tmp"), launcher=WITHOUT_MOUNTS)
    assert await elsewhere.run_fenced(f"{scratch('/tmp')} && [ -z $JAVA_TOOL_OPTIONS ]") == ""
    assert await elsewhere.denies(scratch(elsewhere.run_folder))


@pytest.mark.slow
async def test_a_tmpdir_that_is_a_protected_folder_does_not_open_it(boxes):
    top = (await boxes.open()).top
    for folder in ("home", "home/work/sub", "home/.cache/hmz"):
        box = await boxes.open(top, TMPDIR=f"{top}/{folder}")
        assert await box.denies(scratch(top / folder), READER)


@pytest.mark.slow
async def test_the_run_folder_is_protected_when_the_cache_cannot_be_written(boxes):
    box = await boxes.open(XDG_CACHE_HOME="/dev/null/cache")
    assert await box.run_fenced("mkdir $PIP_CACHE_DIR") == ""
    assert await box.denies(scratch(box.run_folder))


@pytest.mark.slow
async def test_a_removed_tmpdir_comes_back_and_a_symlink_is_not_followed(box):
    await skip_without_mounts(box)
    assert await box.run_fenced('rm -r "${TMPDIR%/*}"') == ""
    assert await box.run_fenced('rm -r "${TMPDIR%/*}" && ln -s ~ "${TMPDIR%/*}"') == ""
    with pytest.raises(EnvUnavailable, match="replaced by a symlink"):
        await box.run_fenced("true")
    await box.aclose()
    os.unlink(box._folders.scratch)
    assert (box.top / "home/private").exists()


async def test_a_cache_lasts_and_is_shared_only_by_a_projects_worktrees(boxes):
    first = await boxes.open()
    await first.prepare("git -C ~/work worktree add -q ~/linked; git clone -q ~/work other/work")
    assert await first.run_fenced("mkdir $PIP_CACHE_DIR && echo $PIP_CACHE_DIR >where") == ""
    await first.aclose()
    cache = (first.work / "where").read_text().strip()

    box = await boxes.open(first.top)
    assert await box.run_fenced("touch $PIP_CACHE_DIR/x", workdir=box.top / "home/linked") == ""
    other = box.top / "other/work"
    script = f"[ ! -e $PIP_CACHE_DIR ] && ! touch {cache}/y && ! mkdir ~/.cache/pip"
    assert await box.run_fenced(script, workdir=other) == ""
    assert await box.run_fenced(script, READER) == ""
    assert os.listdir(cache) == ["x"]


@pytest.mark.slow
async def test_pnpm_gets_a_writable_store_unless_the_workdir_uses_another(box):
    install = "mkdir -p $PNPM_HOME $YARN_GLOBAL_FOLDER node_modules; seq 20000 >$state"
    state = "set -eu; state=node_modules/.modules.yaml"
    assert await box.run_fenced(f"{state}; {install}; echo storeDir: $PNPM_HOME >>$state") == ""
    assert await box.run_fenced(f"{state}; test -d $PNPM_HOME; echo storeDir: ~ >$state") == ""
    assert await box.run_fenced('[ -z "$PNPM_HOME" ]', workdir=box.work / "sub") == ""


async def test_a_cache_that_the_user_made_writable_is_not_moved(box):
    script = '[ -z "$CARGO_HOME$GOPATH$GOMODCACHE" ]'
    assert await box.run_fenced(script, writable=("~/.cargo", "~/go")) == ""


@linux
@pytest.mark.parametrize(
    "name", ["HMZ_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"]
)
def test_the_supervisor_finds_the_same_folders_as_hmz(monkeypatch, tmp_path, name):
    monkeypatch.delenv("HMZ_HOME")
    monkeypatch.setenv(name, str(tmp_path))
    own = find_folders()
    found = folders.hmz_folders(os.environ, os.environ["HOME"])
    assert found == (str(own.config), str(own.state), str(own.cache))
