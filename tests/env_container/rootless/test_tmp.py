import pytest

pytestmark = pytest.mark.real("podman")


@pytest.mark.parametrize(
    "cli", ["qwen", "opencode", "grok", "gemini", "pi", "omp", "dsh", "copilot"]
)
def test_tmp_others(sealed, podman, cli):
    done = sealed.hmz(
        "exec",
        "-f",
        "chat",
        "-a",
        cli,
        "-e",
        "workspace=podman",
        "-p",
        "budget.duration=60",
        "[[bash: echo $HOME > seen]] [[say: done]]",
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert (sealed.project / "seen").read_text() == "/hmz/home\n"
