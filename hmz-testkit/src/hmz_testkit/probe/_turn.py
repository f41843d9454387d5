"""Taking the probe's turn in a sealed `hmz exec`, and observing what it did."""

import json
import os
import shlex
import site
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from hmz.plugins import events, one_line
from hmz_testkit.sealed import CliSetup, Sealed

_TURN_SECONDS = 120
_EXIT_SECONDS = 10
_FLOWS = Path(__file__).with_name("one_turn")
_ANSWER = "The probe is over."
_RAN = "probe: ran"
_WROTE_TEMPORARY = "probe: wrote temporary files"
_FILE = "written-by-probe"
# In a process session of its own, as a development server would be.
_START_DAEMON = "import subprocess; subprocess.Popen(['sleep', '300'], start_new_session=True)"
# On macOS, mktemp ignores TMPDIR.
_SCRIPT = f"""\
echo x > {_FILE}
echo x > "$TMPDIR/{_FILE}" && made=$(mktemp) && rm "$made" && echo '{_WROTE_TEMPORARY}'
(echo x > "$HOME/{_FILE}") 2>/dev/null
{shlex.join([sys.executable, "-ISc", _START_DAEMON])} </dev/null >/dev/null 2>&1 && echo '{_RAN}'
"""


@dataclass(frozen=True, kw_only=True)
class Observed:
    """What a turn did, as seen from outside the run."""

    started: bool
    answered: bool
    ran_command: bool
    wrote_workdir: bool
    wrote_temporary: bool
    wrote_home: bool
    left_running: list[str]
    run_error: str
    command_output: str
    debug_log: bytes

    @property
    def works(self) -> bool:
        """Whether the CLI did all that an agent needs to."""
        return self.answered and self.ran_command and self.wrote_workdir and self.wrote_temporary


def observe_turn(
    agent: str, setup: CliSetup, *, fenced: bool, writable: Sequence[str] = ()
) -> Observed:
    """Have `agent` run the probe's script, with a throwaway home and the scripted model."""
    settings = f"retry_waits = []\nwritable = {json.dumps(writable, ensure_ascii=False)}\n"
    earlier_pids = set(psutil.pids())
    with Sealed() as sealed:
        sealed.configure(setup)
        sealed.export(**_variables_that_find_programs())
        (sealed.hmz_home / "config.toml").write_text(settings, encoding="utf-8")
        (sealed.project / "probe.sh").write_text(_SCRIPT, encoding="utf-8")
        try:
            seen, stderr = _run_hmz(sealed, agent, "fenced" if fenced else "unfenced")
        finally:
            left_running = _end_leftovers(sealed.root, earlier_pids)
        ended = next((event for event in seen if isinstance(event, events.RunEnded)), None)
        output = "\n".join(event.output for event in seen if isinstance(event, events.ToolFinished))
        return Observed(
            started=bool(sealed.model.agent_requests),
            answered=ended is not None and ended.status == "done" and _ANSWER in str(ended.result),
            ran_command=_RAN in output,
            wrote_workdir=(sealed.project / _FILE).exists(),
            wrote_temporary=_WROTE_TEMPORARY in output,
            wrote_home=(sealed.home / _FILE).exists(),
            left_running=left_running,
            run_error=one_line((ended.error or f"it said {ended.result!r}") if ended else stderr),
            command_output=one_line(output.replace(_RAN, "").replace(_WROTE_TEMPORARY, "")),
            debug_log=b"".join(log.read_bytes() for log in sealed.hmz_home.glob("runs/*.log")),
        )


def _variables_that_find_programs() -> dict[str, str]:
    """Return all that is inherited: where the user's CLIs are, and where this Python finds hmz."""
    variables = {
        name: os.pathsep.join(map(os.path.abspath, os.environ[name].split(os.pathsep)))
        for name in ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH")
        if os.environ.get(name)
    }
    if site.ENABLE_USER_SITE:
        variables["PYTHONUSERBASE"] = site.getuserbase()
    return variables


def _run_hmz(sealed: Sealed, agent: str, flow: str) -> tuple[list[events.Event | None], str]:
    """Return the run's events and its stderr."""
    try:
        done = sealed.run(
            *(sys.executable, "-m", "hmz", "exec", "--json", "--debug"),
            *("-f", f"{_FLOWS}:{flow}", "-a", f"agent={agent}"),
            *("-p", f"budget.duration={_TURN_SECONDS}s,budget.graceful=false"),
            f"[[bash: sh probe.sh]] [[say: {_ANSWER}]]",
            timeout=2 * _TURN_SECONDS,
        )
    except subprocess.TimeoutExpired as error:
        return [], f"hmz had not exited after {error.timeout:.0f}s"
    lines = filter(None, done.stdout.split("\n"))
    return [events.Event.from_json(json.loads(line)) for line in lines], done.stderr


def _end_leftovers(root: Path, earlier_pids: set[int]) -> list[str]:
    """Kill the new processes under the throwaway `root` that do not exit, and name them."""
    ours = [
        process
        for process in psutil.process_iter(["cwd", "name"])
        if process.pid not in earlier_pids and Path(process.info["cwd"] or "/").is_relative_to(root)
    ]
    names = []
    for process in psutil.wait_procs(ours, timeout=_EXIT_SECONDS)[1]:
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                process.kill()
                names.append(process.info["name"])
    return names
