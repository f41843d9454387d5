"""`hmz demo`: a real run of `until` in a scratch repository, on the scripted agent."""

import difflib
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from hmz_driver_fake._scripted._demo_model import FILES, NAME, TASK

_INTRODUCTION = """\
The agent in this demo is scripted: it needs no account, and its prices are made up.
The flow, the edits and the check are real. They happen in {folder}

Task: {task}
"""
_NEXT_STEP = """\
To run it on a real agent, in a project of your own (`hmz doctor` lists the CLIs you have):

  hmz exec -f until -a agent=claude -p check="pytest -q" --max-cost 1 "Make the tests pass."\
"""


def demo() -> None:
    """Watch a scripted agent fix a failing check. Needs no account."""
    folder = Path(tempfile.mkdtemp(prefix="hmz-demo-"))
    # Inside a git hook, the GIT_ variables would point git at the user's own repository.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    for name, text in FILES.items():
        (folder / name).write_text(text)
    _git_add_all(folder, variables)

    print(_INTRODUCTION.format(folder=folder, task=TASK), flush=True)
    if status := _run_until(folder, variables):
        raise SystemExit(status)
    before, after = FILES["stats.py"].splitlines(), (folder / "stats.py").read_text().splitlines()
    print("\nWhat changed in stats.py:\n")
    print(*(f"  {line}" for line in difflib.ndiff(before, after)), sep="\n", end="\n\n")
    print(_NEXT_STEP)


def _git_add_all(folder: Path, variables: dict[str, str]) -> None:
    """Stage the files, so that `git diff` shows the agent's edits. A commit needs an author."""
    with suppress(OSError, subprocess.CalledProcessError):
        for command in (["git", "init"], ["git", "add", "."]):
            subprocess.run(command, cwd=folder, env=variables, capture_output=True, check=True)


def _run_until(folder: Path, variables: dict[str, str]) -> int:
    check = shlex.join([sys.executable, "-B", "check.py"])
    command = [
        sys.executable,
        "-m",
        "hmz",
        "exec",
        "-f",
        "@official/until",
        "-a",
        f"agent=fake/{NAME}",
    ]
    command += ["-p", f"check={check}", "-p", "rounds=3", "--max-cost", "1", TASK]
    with subprocess.Popen(command, cwd=folder, env=variables) as run:
        # The terminal sends Ctrl-C to the run too. Forwarding a second would abort its cleanup.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda number, _: run.send_signal(number))
    return run.returncode if run.returncode >= 0 else 128 - run.returncode
