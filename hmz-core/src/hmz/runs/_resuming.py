"""Finding and holding the record of the run to pick up."""

from pathlib import Path

from hmz.flows import InputError
from hmz.plugins import without_credentials
from hmz.runs._history import RunSummary
from hmz.runs._launch import Launch
from hmz.runs._record import Past, Record
from hmz.runs._secrets import Secrets
from hmz.runs._services import Installation


def run_to_resume(launch: Launch, installation: Installation) -> RunSummary:
    """The run named, else the newest unfinished one in this folder, of the flow if one is given."""
    if isinstance(launch.resume, str):
        return installation.history.get(launch.resume)
    ref, origin = launch.ref, None
    if ref is not None:
        # A loader of its own, since the run's must not look anywhere before its pins are back.
        origin = launch.origin(installation.loader())
    unreadable = ""
    for run in installation.history:
        if not run.folder:
            unreadable = unreadable or f". It may be this one: {run.error}"
        is_this_flow = ref is None or run.origin == origin or run.flow == without_credentials(ref)
        if is_this_flow and run.folder == str(installation.folder) and run.status != "done":
            return run
    of_flow = f" of {without_credentials(ref)}" if ref else ""
    mend = "leave out --resume to start one" if ref else "see `hmz runs list`"
    raise InputError(
        f"there is no unfinished run{of_flow} in {installation.folder}: {mend}{unreadable}"
    )


def hold_unfinished(path: Path, secrets: Secrets | None) -> tuple[Record, Past]:
    record, past = Record.reopen(path)
    if secrets is not None:
        vars(past.started).update(secrets.reveal(vars(past.started)))
        past.state, past.pins = secrets.reveal(past.state), secrets.reveal(past.pins)
    if past.status == "done":
        problem = f"run {path.stem} has finished: start another with `hmz exec`"
    elif not Path(past.started.folder).is_dir():
        problem = f"run {path.stem} was started in {past.started.folder}: put that folder back"
    else:
        return record, past
    record.close()
    raise InputError(problem)
