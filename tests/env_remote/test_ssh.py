import asyncio
import os
import signal
import socket

import pytest

from hmz.flows import (
    EnvConnectionError,
    EnvPermissionDenied,
    EnvUnavailable,
    HarnessNotInstalled,
    InputError,
)

pytestmark = pytest.mark.real("ssh")


async def workdirs(**boxes):
    return [(await box.exec(["pwd"]))[1].strip() for box in boxes.values()]


async def test_roles_on_one_host_share_a_connection(runs, ssh):
    (ssh.home / "it's $x é").mkdir()
    places = {"a": "ssh@box", "b": "ssh@box/~/it's $x é", "c": "ssh@box/./project", "d": ssh.env}
    expected = [ssh.home, ssh.home / "it's $x é", ssh.workdir, ssh.workdir]
    assert await runs(workdirs, **places) == list(map(str, expected))
    assert ssh.log.count("Accepted publickey") == 1


async def test_a_user_a_port_and_a_jump_host(runs, ssh):
    ssh.configure(
        f"Host inner\nProxyJump box\nPort {ssh.port}\nRequestTTY force\nRemoteCommand false"
    )
    places = {"direct": f"ssh@{ssh.user}@127.0.0.1:{ssh.port}", "jumped": "ssh@inner"}
    assert await runs(workdirs, **places) == [str(ssh.home)] * 2
    assert ssh.log.count("Accepted publickey") == 3


@pytest.mark.parametrize(
    "host", ["", "@-V", "@me@-V", "@-l@box", "@box:0", "@box:70000", "@box:ssh", "@a b", "@$(id)"]
)
async def test_an_invalid_host_is_refused(runs, host):
    assert "write -e box=ssh@" in await runs.refusal(InputError, box=f"ssh{host}/srv")


async def test_a_closed_port_and_a_silent_one(runs, ssh, processes):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        env = f"ssh@127.0.0.1:{port.getsockname()[1]}"
        assert "Connection refused" in await runs.refusal(EnvConnectionError, box=env)
        port.listen()
        runs.write_settings("[plugins.ssh]\nconnect_timeout = 1")
        assert "has not answered for 1s" in await runs.refusal(EnvConnectionError, box=env)
    assert not processes.descendants(os.getpid(), "ssh")


@pytest.mark.parametrize("host", ["box", "inner"])
async def test_a_refused_key_opens_no_prompt(sealed, runs, ssh, host):
    prompt = sealed.root / "askpass"
    prompt.write_text(f"#!/bin/sh\ntouch {sealed.root}/asked\n")
    prompt.chmod(0o755)
    sealed.export(SSH_ASKPASS=str(prompt), SSH_ASKPASS_REQUIRE="force")
    ssh.configure(f"Host inner\nProxyJump box\nPort {ssh.port}")
    ssh.authorize("stranger")
    assert "refused every key" in await runs.refusal(EnvPermissionDenied, box=f"ssh@{host}")
    assert not (sealed.root / "asked").exists()


async def test_a_changed_host_key_and_an_unknown_one(runs, ssh):
    ssh.trust("stranger")
    assert "has changed" in await runs.refusal(EnvUnavailable, box=ssh.env)
    (ssh.folder / "known_hosts").unlink()
    assert "is not known" in await runs.refusal(EnvUnavailable, box=ssh.env)


async def test_a_login_shell_gives_the_path_however_noisy(runs, ssh):
    (ssh.home / "bin").mkdir()
    (ssh.home / "bin/own-python").symlink_to("/usr/bin/python3")
    (ssh.home / ".bashrc").write_text("printf 'Welcome\\0'; echo warning >&2\n")
    ssh.profile.write_text("printf Hello; read answer; export PATH=~/bin:$PATH MOOD='a=b\nc'\n")
    runs.write_settings("[plugins.ssh]\npython = 'own-python'")

    async def work(box):
        return await box.exec('command -v own-python; printf %s "$MOOD"')

    assert await runs(work, box=ssh.env) == (0, f"{ssh.home}/bin/own-python\na=b\nc", "")


async def test_folders_that_a_profile_drops_from_the_path_keep_their_order(runs, ssh):
    ssh.profile.write_text("PATH=/first:/usr/bin:/later\n")

    async def work(box):
        return (await box.exec(["printenv", "PATH"]))[1].strip()

    assert await runs(work, box=ssh.env) == "/first:/usr/sbin:/usr/bin:/later:/sbin:/bin"


async def test_a_profile_that_runs_no_command_is_warned_of(runs, ssh):
    ssh.profile.write_text("exec sh\n")
    assert await runs(workdirs, box=ssh.env) == [str(ssh.workdir)]
    assert any("login shell" in text for text in runs.seen("notice", "text"))


@pytest.mark.real("claude")
async def test_a_cli_that_is_only_on_this_machine(sealed, runs, ssh):
    sealed.require("claude")
    ssh.profile.write_text("PATH=/nowhere\n")

    async def work(agent, box):
        await agent.run("hello", session=await agent.spawn(), env=box)

    with pytest.raises(HarnessNotInstalled, match="claude"):
        await runs(work, cli="claude", box=ssh.env)


@pytest.mark.parametrize("patience", [2, 600], ids=["on-its-own", "at-the-next-connection"])
async def test_a_host_that_is_cut_off_ends_what_it_ran(runs, ssh, processes, eventually, patience):
    runs.write_settings(f"[plugins.ssh]\npatience = {patience}")

    async def work(box):
        running = asyncio.create_task(box.exec("echo $$ >new; mv new pid; exec sleep 300"))
        await eventually((ssh.workdir / "pid").exists)
        pid = int((ssh.workdir / "pid").read_text())
        # With its sshd suspended, the remote end cannot notice that the client is gone.
        servers = processes.descendants(os.getpid(), "sshd")[1:]
        for server in servers:
            os.kill(server, signal.SIGSTOP)
        try:
            os.kill(*processes.descendants(os.getpid(), "ssh"), signal.SIGKILL)
            with pytest.raises(EnvConnectionError):
                await running
            if patience == 2:
                await eventually(lambda: not processes.alive(pid))
            assert (await box.exec(f"kill -0 {pid}"))[0] == 1
        finally:
            for server in servers:
                os.kill(server, signal.SIGCONT)

    await runs(work, box=ssh.env)


async def test_a_login_is_logged_without_its_variables(runs, ssh, caplog):
    caplog.set_level("DEBUG", "hmz.env")
    ssh.profile.write_text("export TOKEN=secret-value\n")
    await runs(workdirs, box=ssh.env)
    assert f"logged in to box; home is {ssh.home}" in caplog.messages
    assert "secret-value" not in caplog.text
