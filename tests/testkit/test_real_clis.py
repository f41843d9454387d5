import pytest

SCRIPT = "[[bash: echo $HOME > seen]] [[say: all done]]"
COMMANDS = {
    "claude": ["-p", SCRIPT, "--allowedTools", "Bash"],
    "codex": ["exec", "--sandbox", "danger-full-access", SCRIPT],
    "kimi": ["-p", SCRIPT],
    "qwen": ["--yolo", SCRIPT],
    "opencode": ["run", SCRIPT],
}


@pytest.mark.real
@pytest.mark.parametrize("cli", COMMANDS)
def test_the_cli_follows_a_script_in_the_sealed_home(sealed, cli):
    done = sealed.run(sealed.require(cli), *COMMANDS[cli])

    assert done.returncode == 0, done.stderr
    assert "all done" in done.stdout
    assert (sealed.project / "seen").read_text() == f"{sealed.home}\n"
    assert sealed.model.agent_requests[0].mentions("[[say: all done]]")
