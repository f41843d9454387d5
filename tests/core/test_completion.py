import os
import pty
import subprocess

import pytest

PROMPT = "ready$ "


@pytest.fixture
def flows(sealed):
    folder = sealed.project / ".hmz/flows"
    folder.mkdir(parents=True)
    (folder / "mine.py").write_text("open('imported', 'w')")
    return folder


@pytest.fixture
def press_tab(sealed):
    """Install completion from bash. Then type a line and Tab in a new one, and return the line."""
    installed = sealed.run("bash", "-c", "hmz --install-completion; exit", check=True)
    assert "bash completion installed" in installed.stdout
    with (sealed.home / ".bashrc").open("a") as rc:
        rc.write(f"PS1='{PROMPT}'\nbind -x '\"\\C-t\": echo \"<$READLINE_LINE>\"'\n")
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    bash = subprocess.Popen(
        ["bash", "-i"], cwd=sealed.project, env=sealed.variables, start_new_session=True, **streams
    )
    os.close(theirs)

    def read_until(text):
        screen = ""
        while text not in screen:
            screen += os.read(ours, 1).decode(errors="replace")
        return screen

    def press_tab(line):
        os.write(ours, f"\x15{line}\t\x14".encode())
        read_until("<")
        return read_until(">").removesuffix(">")

    read_until(PROMPT)
    yield press_tab
    bash.kill()
    bash.wait()
    os.close(ours)


@pytest.mark.slow
def test_bash_completes_commands_options_and_values(sealed, flows, press_tab):
    sealed.hmz("exec", "-f", "goal", "-a", "fake", "go")
    (record,) = sealed.hmz_home.glob("runs/*.jsonl")
    expected = {
        "hmz doc": "hmz doctor ",
        "hmz vers": "hmz verse ",
        "hmz verse upd": "hmz verse update ",
        "hmz --ag": "hmz --agent ",
        "hmz runs prune --dr": "hmz runs prune --dry-run ",
        "hmz exec two words --js": "hmz exec two words --json ",
        "hmz exec -f mi": "hmz exec -f mine ",
        "hmz flows show ralph_": "hmz flows show ralph_loop ",
        "hmz exec -a cla": "hmz exec -a claude ",
        "hmz exec -a worker=cla": "hmz exec -a worker=claude ",
        "hmz resume 2": f"hmz resume {record.stem} ",
    }
    assert {line: press_tab(line) for line in expected} == expected
    assert not (sealed.project / "imported").exists()


def candidates(sealed, shell, line):
    """Ask hmz for completions as typer's script for zsh or fish does."""
    sealed.export(
        _HMZ_COMPLETE=f"complete_{shell}",
        _TYPER_COMPLETE_ARGS=line,
        _TYPER_COMPLETE_FISH_ACTION="get-args",
    )
    done = sealed.hmz()
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_option_descriptions_are_one_line_of_plain_text(sealed):
    lines = candidates(sealed, "fish", "hmz exec --").splitlines()
    assert "--env\tThe environment for a role: ROLE=KIND[@WHERE][/WORKDIR]" in lines
    assert [line for line in lines if not line.startswith("--")] == []


def test_a_flow_name_that_the_shell_would_evaluate_is_not_offered(sealed, flows):
    (flows / "mi\\$(date).py").touch()
    assert candidates(sealed, "zsh", "hmz exec -f mi") == "_arguments '*: :((\"mine\"))'\n"


def test_invalid_settings_do_not_print_an_error_on_tab(sealed):
    (sealed.hmz_home / "config.toml").write_text("agent = ")
    assert candidates(sealed, "fish", "hmz doc").startswith("doctor\t")
    assert candidates(sealed, "fish", "hmz exec -a ") == ""
