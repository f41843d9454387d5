import pytest

from hmz.flows import FlowNotFound


@pytest.fixture
def prompted(sealed, monkeypatch):
    """Return the path of a file that is created if anything prompts for a password."""
    askpass = sealed.home / "askpass"
    askpass.write_text(f"#!/bin/sh\ntouch {sealed.home}/prompted\n")
    askpass.chmod(0o755)
    for name in ("GIT_ASKPASS", "SSH_ASKPASS"):
        monkeypatch.setenv(name, str(askpass))
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")
    return sealed.home / "prompted"


def test_the_users_credential_helper_is_asked_and_the_user_is_not(run, origin, http, prompted):
    http.login = "me:p@ss"
    with pytest.raises(FlowNotFound, match="credentials are missing or wrong"):
        run(f"git+{http.url}#say")
    assert not prompted.exists()
    helper = "!echo username=me; echo password=p@ss; :"
    origin.sh(f"git config --global credential.{http.url.rpartition('/')[0]}.helper '{helper}'")
    assert run(f"git+{http.url}#say") == "two"


@pytest.mark.slow
def test_credentials_in_a_url_are_used_but_never_printed_or_stored(sealed, origin, http):
    http.login = "me:SECRET/1"
    right, wrong = (http.url.replace("//", f"//me:SECRET%2F{n}@") for n in (1, 2))
    (sealed.project / "broken").touch()
    commands = [
        sealed.hmz("exec", "-f", f"git+{wrong}#say", "task"),
        sealed.hmz("verse", "add", "team", right),
        sealed.hmz("exec", "--json", "-f", f"git+{right}@v1#say", "task"),
    ]
    (sealed.project / "broken").unlink()
    commands.append(sealed.hmz("resume"))
    assert [done.returncode for done in commands] == [2, 0, 1, 0]
    assert "warning" not in commands[-1].stdout + commands[-1].stderr
    assert not any("SECRET" in done.stdout + done.stderr for done in commands)
    assert sealed.run("grep", "-r", "SECRET", sealed.root).returncode == 1


@pytest.mark.real("ssh")
def test_ssh_takes_the_short_form_and_never_prompts(run, sealed, origin, ssh, prompted):
    assert run(f"git+box:{origin.folder}@v1#say") == "one"
    sealed.run("ssh-keygen", "-p", "-N", "passphrase", "-f", sealed.home / "ssh/user", check=True)
    with pytest.raises(FlowNotFound, match="Permission denied"):
        run(f"git+{ssh}#say")
    (sealed.home / "ssh/known_hosts").unlink()
    with pytest.raises(FlowNotFound, match="Host key verification failed"):
        run(f"git+{ssh}#say")
    assert not prompted.exists()


def test_fetches_are_logged_without_credentials(run, origin, http, caplog):
    caplog.set_level("DEBUG", "hmz.flowverse.git")
    http.login = "me:SECRET1"
    right, wrong = (http.url.replace("//", f"//me:SECRET{n}@") for n in (1, 2))
    with pytest.raises(FlowNotFound):
        run(f"git+{wrong}#say")
    run(f"git+{right}#say")
    assert f"cannot fetch {http.url}: credentials are missing or wrong" in caplog.text
    assert f"fetched {http.url}: commit {origin.second}" in caplog.messages
    assert "SECRET" not in caplog.text
