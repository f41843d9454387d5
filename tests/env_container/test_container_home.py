"""What is copied into a container's home, and the little that is copied back."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from hmz.plugins import CliFolder, CliLogin, Folders, Resources, RunCli
from hmz_env_container._credentials import Credentials
from hmz_env_container._home import Home
from hmz_env_container._limits import ignored_limits, read_limits
from hmz_env_container._shared_folder import SharedFile

LOGIN = {"vendor": {"token": "old", "expires": 1}}


@pytest.fixture
def login(tmp_path):
    original, copy, warnings = tmp_path / "auth.json", tmp_path / "home/cli/auth.json", []
    original.write_text(json.dumps(LOGIN))
    (tmp_path / "home").mkdir()
    shared = SharedFile(tmp_path / "home", Path("cli/auth.json"))
    sync = Credentials(original, shared, warnings.append).sync
    return SimpleNamespace(original=original, copy=copy, sync=sync, warnings=warnings)


def test_a_renewal_on_either_side_reaches_the_other(login):
    for source, target, token in (
        (login.copy, login.original, "a.b-c"),
        (login.original, login.copy, "d"),
    ):
        source.write_text(json.dumps({"vendor": {"token": token, "expires": 2}}))
        login.sync()
        assert json.loads(target.read_text())["vendor"]["token"] == token
        assert target.stat().st_mode & 0o777 == 0o600
    moved = login.original.rename(login.original.with_name("moved"))
    login.sync()
    assert not login.copy.exists()
    moved.rename(login.original)
    login.sync()
    assert login.copy.read_text() == login.original.read_text()


@pytest.mark.parametrize(
    "text",
    [
        '{"vendor": {"token": "!touch ran"}}',
        json.dumps(LOGIN | {"https://example.com": {"type": "wellknown"}}),
        *("{}", "[]", '{"vendor": null}', '{"vendor": {}}'),
        *('{"vendor": {"token": "", "expires": 0}}', '{"vendor": {"token": null}}'),
    ],
)
def test_a_change_that_is_not_a_renewal_stays_in_the_container(login, text):
    login.copy.write_text(text)
    login.sync()
    assert json.loads(login.original.read_text()) == LOGIN
    assert len(login.warnings) == 1


@pytest.mark.parametrize("linked", ["file", "folder"])
def test_a_symlink_in_the_home_is_not_followed(login, tmp_path, linked):
    (outside := tmp_path / "outside").mkdir()
    (outside / "auth.json").write_text(private := '{"vendor": {"token": "private"}}')
    login.copy.unlink()
    if linked == "file":
        login.copy.symlink_to(outside / "auth.json")
    else:
        login.copy.parent.rmdir()
        login.copy.parent.symlink_to(outside)
    login.sync()
    assert json.loads(login.original.read_text()) == LOGIN
    login.original.write_text("{}")
    login.sync()
    assert (outside / "auth.json").read_text() == private


def test_an_accounts_folder_is_replaced_by_one_with_only_its_settings(tmp_path):
    (account := tmp_path / "work-account").mkdir()
    for name in ("settings.json", "history"):
        (account / name).write_text("mine")
    services = SimpleNamespace(
        run="1", folder=tmp_path, folders=Folders(*[tmp_path] * 3), notify=print
    )
    declared = CliLogin(folders=(CliFolder(".cli", "CLI_HOME", settings=("settings.json",)),))
    cli = RunCli(
        name="cli", programs=("cli",), login=declared, account_variables={"CLI_HOME": str(account)}
    )
    home = Home(tmp_path / "containers/1/podman", services)
    home.add_logins([cli])
    [inside] = [Path(mount.source) for mount in home.mounts if mount.target == str(account)]
    assert [file.name for file in inside.iterdir()] == ["settings.json"]
    (inside / "settings.json").write_text("the agent's")
    home.close()
    assert (account / "settings.json").read_text() == "mine"
    assert not list(inside.iterdir())


@pytest.mark.parametrize("left", ["file", "symlink", "folder symlink"])
def test_settings_that_an_agent_left_are_gone_on_resume(tmp_path, left):
    services = SimpleNamespace(run="1", folders=Folders(*[tmp_path] * 3), notify=print)
    declared = CliLogin(folders=(CliFolder(".cli", settings=("settings.json",)),))
    home = Home(tmp_path / "containers/1/podman", services)
    folder = home.folder / "home/.cli"
    if left == "folder symlink":
        folder.symlink_to("/hmz/home/other")
    else:
        folder.mkdir()
        file = folder / "settings.json"
        file.write_text("{}") if left == "file" else file.symlink_to("/hmz/home/other.json")
    home.add_logins([RunCli(name="cli", programs=("cli",), login=declared)])
    assert not folder.is_symlink()
    assert not list(folder.glob("*"))


@pytest.mark.parametrize(
    ("files", "ignored"),
    [
        ({"cpu.max": "200000 100000", "memory.max": str(1 << 30)}, []),
        ({"cpu.max": "max 100000", "memory.max": "max"}, ["2 CPUs", "1 GiB of memory"]),
        (
            {
                "cpu/cpu.cfs_quota_us": "-1",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": str(1 << 30),
            },
            ["2 CPUs"],
        ),
    ],
)
async def test_limits_are_read_back_under_either_version_of_cgroups(files, ignored):
    async def read(path):
        return files.get(path.removeprefix("/sys/fs/cgroup/"), "").encode()

    held = await read_limits(SimpleNamespace(read=read))
    assert list(ignored_limits(Resources(cpu_count=2, memory=1 << 30), held)) == ignored
