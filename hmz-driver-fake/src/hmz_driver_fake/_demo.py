"""`hmz demo`: real runs of `until` and `backlog` in a scratch repository, on the scripted agent."""

import difflib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
from importlib.util import find_spec
from pathlib import Path

from hmz_driver_fake._scripted._demo_model import BACKLOG, FILES, NAME, TASK

_INTRODUCTION = """\
The agent in this demo is scripted: it needs no account, and its prices are made up.
The flow, the edits and the check are real. They happen in {folder}

Task: {task}
"""
_BACKLOG_INTRODUCTION = """\
Now a backlog. Each task gets a branch, and is merged only if the check passes on the result.

{backlog}"""
_NEXT_STEP = """
To run them on a real agent, in a project of your own (`hmz doctor` lists the CLIs you have):

  hmz init  # finds your test command and your agent, and sets a cost limit
  hmz exec -f until "Make the tests pass."
  hmz exec -f backlog BACKLOG.md\
"""
# A user's own settings could ask for a signature, or run a hook.
_GIT_SETTINGS = (
    "user.name=hmz",
    "user.email=hmz@localhost",
    "commit.gpgSign=false",
    "core.hooksPath=/dev/null",
)
_RETURNED_FALSE = 4


def demo() -> None:
    """Watch a scripted agent fix a failing check, then work through a backlog. Needs no account."""
    folder = Path(tempfile.mkdtemp(prefix="hmz-demo-"))
    for name, text in FILES.items():
        (folder / name).write_text(text)
    if has_git := bool(shutil.which("git")):
        _git(folder, "init")
        _commit(folder, "Start")

    print(_INTRODUCTION.format(folder=folder, task=TASK), flush=True)
    if status := _run(folder, "until", "agent", "rounds=3", TASK):
        raise SystemExit(status)
    before, after = FILES["stats.py"].splitlines(), (folder / "stats.py").read_text().splitlines()
    print("\nWhat changed in stats.py:\n")
    print(*(f"  {line}" for line in difflib.ndiff(before, after)), sep="\n", end="\n\n")

    if has_git and find_spec("hmz_env_worktree"):
        (folder / "BACKLOG.md").write_text(BACKLOG)
        _commit(folder, "Fix median()")
        print(_BACKLOG_INTRODUCTION.format(backlog=textwrap.indent(BACKLOG, "  ")), flush=True)
        # The last task is meant to fail its check.
        if (
            status := _run(folder, "backlog", "coder", "rounds=2", "BACKLOG.md")
        ) != _RETURNED_FALSE:
            raise SystemExit(status)
    else:
        print("The second half of this demo, a backlog, needs git and hmz-env-worktree.")
    print(_NEXT_STEP)


def _variables() -> dict[str, str]:
    # Inside a git hook, the GIT_ variables would point git at the user's own repository.
    return {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}


def _commit(folder: Path, message: str) -> None:
    _git(folder, "add", ".")
    _git(folder, "commit", "-m", message)


def _git(folder: Path, *arguments: str) -> None:
    """Run git. If it fails, the backlog will say what is missing."""
    command = ["git", *(word for one in _GIT_SETTINGS for word in ("-c", one)), *arguments]
    subprocess.run(command, cwd=folder, env=_variables(), capture_output=True, check=False)


def _run(folder: Path, flow: str, role: str, param: str, task: str) -> int:
    check = shlex.join([sys.executable, "-B", "check.py"])
    command = [sys.executable, "-m", "hmz", "exec", "-f", f"@official/{flow}"]
    command += ["-a", f"{role}=fake/{NAME}", "-p", f"check={check}", "-p", param]
    with subprocess.Popen([*command, "--max-cost", "1", task], cwd=folder, env=_variables()) as run:
        # The terminal sends Ctrl-C to the run too. Forwarding a second would abort its cleanup.
        on_interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
        on_terminate = signal.signal(signal.SIGTERM, lambda number, _: run.send_signal(number))
    # The next run would inherit an ignored signal.
    signal.signal(signal.SIGINT, on_interrupt)
    signal.signal(signal.SIGTERM, on_terminate)
    return run.returncode if run.returncode >= 0 else 128 - run.returncode
