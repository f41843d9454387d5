"""Tests the real fence as the current user and, when that is root, as `nobody` too."""

import os
import shlex
import subprocess
import sys
import zipfile

import pytest

from hmz.flows import Permission, PermissionKind
from hmz.flows.errors import EnvPermissionDenied
from hmz_env_local._supervisor import landlock, seatbelt, temporary, wire
from hmz_env_local._supervisor.zones import zones_of

NONE, READ, ALL = PermissionKind
READER = Permission(local=READ)
WORKDIR_ONLY = Permission(user=NONE, system=NONE)
SYSTEM_PYTHON = "/usr/bin/python3"
COMMIT = "echo more >>file && git commit -qam more"


async def test_a_reader_reads_and_runs_but_cannot_write_by_any_route(box):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in box.work.rglob("*")}

    before = contents()
    reading = "grep text file && git log && git status && cat ~/private >$TMPDIR/copy 2>/dev/null"
    assert await box.run_fenced(reading, READER) == ""
    routes = [
        *("echo x >file", "echo x >>file", "touch new", "mkdir new", "mkfifo new", "rm file"),
        *("mv file new", "mv file $TMPDIR/", "mv $TMPDIR/copy file", "mv ../work ../moved"),
        *("ln -s file new", "ln file $TMPDIR/hard", "git tag new"),
        "exec 3<file; echo x >/dev/fd/3",
        "ln -s $PWD/file $TMPDIR/soft; echo x >$TMPDIR/soft",
        "git commit --allow-empty -m new",
    ]
    if landlock.abi() not in (1, 2):
        routes.append(f"{SYSTEM_PYTHON} -c 'import os; os.truncate(\"file\", 0)'")
    assert [route for route in routes if not await box.denies(route, READER)] == []
    assert contents() == before


async def test_a_readers_workdir_stays_read_only_under_a_writable_folder(box):
    allowed = {"workdir": box.work / "sub", "writable": (str(box.work), str(box.work / "sub"))}
    assert (
        await box.run_fenced("cat file; echo x >../file; touch ../.git/x", READER, **allowed) == ""
    )
    for route in ("touch new", "echo x >file", "mv ../sub ../moved"):
        assert await box.denies(route, READER, **allowed)
    allowed["writable"] = (str(box.top), str(box.top / "home"))
    assert await box.denies("mv ~/work ~/moved", READER, **allowed)


async def test_the_default_role_edits_and_commits_and_writes_nowhere_else(box):
    assert await box.run_fenced(f"{COMMIT} && mv file sub/moved && cat ~/private") == ""
    for path in ("~/private", "~/new", "~/../other/file", f"{box.run_folder}/new"):
        assert await box.denies(f"echo x >{path}")


@pytest.mark.slow
async def test_the_default_role_installs_into_a_venv(box):
    if box.user:
        pytest.skip("this Python may be out of another user's reach")
    with zipfile.ZipFile(box.work / "toy-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("toy.py", "")
        wheel.writestr("toy-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: toy\nVersion: 1\n")
        wheel.writestr("toy-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("toy-1.dist-info/RECORD", "")
    script = f"{shlex.quote(sys.executable)} -m venv v && v/bin/pip install -q --no-index *.whl"
    assert await box.run_fenced(script) == ""
    assert (
        await box.run_fenced([f"{box.work}/v/bin/python", "-c", "import toy"], WORKDIR_ONLY) == ""
    )


async def test_commits_work_from_a_subfolder_a_worktree_and_a_submodule(box):
    await box.prepare(
        "cd home/work; git worktree add -q ../linked; git clone -q . ../library;"
        "git -c protocol.file.allow=always submodule -q add ~/library"
    )
    for workdir in ("work/sub", "linked", "linked/sub", "work/library"):
        assert await box.run_fenced(COMMIT, workdir=box.top / "home" / workdir) == ""
    assert await box.denies("echo x >../file", workdir=box.work / "sub")


async def test_a_git_file_that_nothing_points_back_to_grants_no_access(box):
    await box.prepare("echo gitdir: ~/work/.git >other/.git; ln -s ~/work/.git home/work/sub/.git")
    for workdir in (box.top / "other", box.work / "sub"):
        assert await box.denies("touch ~/work/.git/new", workdir=workdir)


async def test_each_scope_has_its_own_level(box):
    places = ["file", "~/private", "~/../other/file"]
    for levels in [
        (ALL,) * 3,
        (ALL, ALL, READ),
        (ALL, READ, NONE),
        (READ, NONE, NONE),
        (NONE,) * 3,
    ]:
        permission = Permission(*levels)
        found = [
            (not await box.denies(f"cat {place}", permission))
            + (not await box.denies(f"echo x >>{place}", permission))
            for place in places
        ]
        assert found == list(levels)


async def test_named_paths_are_created_and_allowed(box):
    allowed = {"readable": ("~/private",), "writable": ("~/.state/cli",)}
    script = f"cat ~/private && touch ~/.state/cli/x && ls {box.run_folder} && {COMMIT}"
    assert await box.run_fenced(script, WORKDIR_ONLY, **allowed) == ""
    assert await box.denies("echo x >~/private", WORKDIR_ONLY, **allowed)


async def test_a_program_in_an_unreadable_home_finds_its_package_and_interpreter(box):
    await box.prepare(
        "cd home; mkdir -p tools js/bin js/ssl node_modules/cli node_modules/dependency;"
        "cp /bin/sh js/bin/js; touch js/ssl/conf node_modules/dependency/main;"
        "c=node_modules/cli/c;"
        "printf '#!/usr/bin/env js\\ncat ~/js/ssl/conf ~/node_modules/dependency/main $1' >$c;"
        "chmod +x $c; ln -s ../$c tools/cli; ln -s ../js/bin/js tools/js"
    )
    assert await box.run_fenced(["cli"], WORKDIR_ONLY) == ""
    assert await box.denies(["cli", f"{box.home}/private"], WORKDIR_ONLY)


async def test_a_program_in_the_users_own_prefix_does_not_open_their_data(box):
    await box.prepare("mkdir -p ~/.local/{bin,share}; cp /bin/ls ~/.local/bin")
    assert await box.denies([f"{box.home}/.local/bin/ls", f"{box.home}/.local/share"], WORKDIR_ONLY)


async def test_sockets_terminals_and_caches_work(box):
    await box.prepare("mkdir -p ~/.cache/ms-playwright/browser")
    python = (
        "import multiprocessing, os, socket; os.openpty(); multiprocessing.Lock();"
        "socket.socket(socket.AF_UNIX).bind(os.environ['TMPDIR'] + '/' + 's' * 60)"
    )
    assert await box.run_fenced([SYSTEM_PYTHON, "-c", python]) == ""
    assert await box.run_fenced("mkdir $npm_config_cache $XDG_CACHE_HOME/tool") == ""
    assert await box.run_fenced("ls $XDG_CACHE_HOME/{tool,ms-playwright/browser}") == ""
    assert await box.denies("touch ~/.cache/hmz/projects/*/all-*/xdg_cache_home/tool", READER)
    await box.prepare("rm -r ~/.cache/ms-playwright")
    assert await box.run_fenced("mkdir $XDG_CACHE_HOME/ms-playwright") == ""


@pytest.mark.skipif(landlock.abi() < 6, reason="needs Landlock's signal scope")
async def test_a_fenced_program_signals_only_its_own(box):
    assert await box.run_fenced("sleep 300 & kill $!") == ""
    assert await box.denies("kill -0 $PPID")


async def test_what_the_system_refuses_is_a_typed_error(box):
    if not box.user and os.geteuid() == 0:
        pytest.skip("root is refused nothing")
    await box.prepare("chmod 0 other/file; chmod 500 other")
    with pytest.raises(EnvPermissionDenied):
        await box.read(f"{box.top}/other/file")
    with pytest.raises(EnvPermissionDenied):
        await box.write(f"{box.top}/other/new", b"")
    with pytest.raises(EnvPermissionDenied, match="which the fence makes writable"):
        await box.run_fenced("true", writable=(f"{box.top}/other/new",))


def test_a_seatbelt_profile_puts_deeper_zones_last():
    permission = {"local": READ, "user": NONE, "system": NONE}
    zones = zones_of(permission, "/u/me", '/t/a "b"', [("/t", ALL), ("/u/me/cli", READ)])
    assert seatbelt.profile(zones).splitlines()[:-2] == [
        "(version 1)",
        "(allow default)",
        '(deny file-read-data (subpath "/"))',
        '(deny file-write* (subpath "/"))',
        '(allow file-read-data (subpath "/t"))',
        '(allow file-write* (subpath "/t"))',
        r'(allow file-read-data (subpath "/t/a \"b\""))',
        r'(deny file-write* (subpath "/t/a \"b\""))',
        '(deny file-read-data (subpath "/u/me"))',
        '(deny file-write* (subpath "/u/me"))',
        '(allow file-read-data (subpath "/u/me/cli"))',
        '(deny file-write* (subpath "/u/me/cli"))',
        *(f'(deny file-write-unlink (literal "{path}"))' for path in ("/", "/t", "/u", "/u/me")),
        '(allow process-exec (literal "/bin/ps") (with no-sandbox))',
    ]


def test_a_seatbelt_profile_opens_darwins_folders_around_a_workdir(monkeypatch, tmp_path):
    names = {65537: f"{tmp_path}/T", 65538: f"{tmp_path}/C"}
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(os, "confstr", names.get)
    workdir = f"{tmp_path}/T/job/work"
    zones = zones_of({"local": READ, "user": READ, "system": READ}, "/u/me", workdir, [])
    zones = temporary.with_folders(zones, temporary.darwin_folders(), [workdir])
    rules = [rule for rule in seatbelt.profile(zones).splitlines() if "file-write* (sub" in rule]
    assert [rule for rule in rules if str(tmp_path) in rule] == [
        f'(allow file-write* (subpath "{tmp_path}/C"))',
        f'(allow file-write* (subpath "{tmp_path}/T"))',
        f'(deny file-write* (subpath "{tmp_path}/T/job"))',
        f'(deny file-write* (subpath "{workdir}"))',
    ]


@pytest.mark.parametrize("status", [0, 71])
def test_seatbelt_is_unavailable_where_a_profile_cannot_be_applied(monkeypatch, status):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(seatbelt, "PROGRAM", "/bin/sh")
    monkeypatch.setattr(subprocess, "call", lambda *_, **__: status)
    assert seatbelt.is_available() == (status == 0)


def test_a_windows_drive_under_wsl_is_refused():
    table = (
        "/dev/sdc / ext4 rw,relatime 0 0\n"
        "C:\\134 /mnt/c 9p rw,noatime,aname=drvfs;path=C:\\;uid=1000,trans=fd 0 0\n"
        "/dev/sdd /mnt/c/linux\\040disk ext4 rw 0 0\n"
    )
    for workdir in ("/home/me/app", "/mnt/code", "/mnt/c/linux disk/app"):
        landlock.check_file_system(workdir, table)
    with pytest.raises(wire.RequestError, match=r"/mnt/c is a Windows drive.*--no-fence"):
        landlock.check_file_system("/mnt/c/Users/me/app", table)


async def test_a_fence_that_allows_everything_changes_nothing(box):
    show = "env | sort; grep NoNewPrivs /proc/self/status; readlink /proc/self/ns/mnt; true"
    await box.prepare(f"cd ~/work; bash -c '{show}' | grep -v 'SHLVL\\|PWD\\|^_=' >~/outside")
    script = f"({show}) | grep -v 'SHLVL\\|PWD\\|^_=' | diff - ~/outside >&2 && kill -0 $PPID"
    assert await box.run_fenced(script, Permission(user=ALL, system=ALL)) == ""
