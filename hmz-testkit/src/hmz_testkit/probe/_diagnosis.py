"""Turning what the probe's turn did into results that say what to do."""

import subprocess
from collections.abc import Iterator
from dataclasses import replace

from hmz.flows import InputError
from hmz.plugins import DriverSpec, ProbeResult
from hmz.sdk import Hmz
from hmz_testkit.probe._turn import Observed, observe_turn
from hmz_testkit.sealed import CliSetup
from hmz_testkit.sealed._clis import KNOWN_CLIS

_PASSED = (
    "starts, answers, runs a command, writes in the workdir and the temporary folder, "
    "cannot write in home, leaves nothing running"
)


def probe(driver: DriverSpec, setup: CliSetup | None = None) -> list[ProbeResult]:
    """Take one scripted turn on the driver's CLI, and return one pass or each failure.

    Args:
        driver: The driver to probe. Its CLI is looked up on this process's PATH.
        setup: What points the CLI at the scripted model. The default is `driver.sealed`.
    """
    setup = setup or driver.sealed or KNOWN_CLIS.get(driver.name)
    if setup is None:
        reason = "no plugin can run it without an account, so try it on a small task"
        return [ProbeResult(status="not probed", detail=reason)]
    try:
        turn = observe_turn(driver.name, setup, fenced=True, writable=_users_writable())
    except (OSError, subprocess.CalledProcessError) as error:
        reason = f"{error}. The probe needs git, a temporary folder and a port on loopback"
        return [ProbeResult(status="not probed", detail=reason)]
    failures = list(_escapes(turn))
    if not turn.works:
        works_unfenced = observe_turn(driver.name, setup, fenced=False).works
        failures.insert(0, f"{_first_fault(turn)}. {_advice(driver, turn, works_unfenced)}")
    if not failures:
        return [ProbeResult(status="passed", detail=_PASSED)]
    *others, last = (ProbeResult(status="failed", detail=detail) for detail in failures)
    return [*others, replace(last, detail=last.detail + _keep_log(driver, turn))]


def _users_writable() -> tuple[str, ...]:
    """Return the one setting that the probe takes from the user, since it shapes the fence."""
    try:
        return Hmz().settings.writable
    except InputError:
        # `hmz doctor` has already reported it.
        return ()


def _first_fault(turn: Observed) -> str:
    """Name the earliest step that failed, since the later ones depend on it."""
    if not turn.answered:
        return f"does not {'answer' if turn.started else 'start'} ({turn.run_error})"
    output = turn.command_output or "no output"
    if not turn.ran_command:
        return f"cannot run a command ({output})"
    place = "the temporary folder" if turn.wrote_workdir else "the workdir"
    return f"cannot write in {place} ({output})"


def _advice(driver: DriverSpec, turn: Observed, works_unfenced: bool) -> str:
    if works_unfenced:
        return (
            "It works with no fence: add the path that was refused to `writable` in your "
            "settings, or run with --no-fence"
        )
    command = f" (`{driver.install}`)" if driver.install else ""
    advice = f"It also fails with no fence: reinstall or upgrade it{command}"
    if not turn.started:
        advice += (
            ". A version manager's shim (asdf, mise, Volta) may need your real home: "
            "put the program's own folder first on PATH, and probe again"
        )
    return advice


def _escapes(turn: Observed) -> Iterator[str]:
    if turn.wrote_home:
        yield (
            "can write in the home folder, so the fence does not protect it. "
            "Look at `writable` in your settings, or run hmz in a container or a virtual machine"
        )
    if turn.left_running:
        yield (
            f"left {', '.join(turn.left_running)} running, which the probe has now ended. "
            "After a run, look for servers that the agent started"
        )


def _keep_log(driver: DriverSpec, turn: Observed) -> str:
    """Save the turn's debug log, and return a sentence that names it."""
    if not turn.debug_log:
        return ""
    file = Hmz().folders.cache / f"probe-{driver.name}.log"
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(turn.debug_log)
    except OSError as error:
        return f". The debug log could not be saved: {error}"
    return f". The debug log is {file}"
