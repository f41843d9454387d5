"""Finding and holding the record of the run to pick up."""

from pathlib import Path

from hmz.flows import InputError
from hmz.plugins import without_credentials
from hmz.runs._history import RunSummary
from hmz.runs._launch import Launch
from hmz.runs._record import Past, Record, check_state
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
    history, unreadable = installation.history, None
    for run in history:
        # With no header, there is no telling whose it is. An empty one holds nothing to resume.
        if not run.folder and not _is_empty(history.path(run.id)):
            unreadable = unreadable or run
        is_this_flow = ref is None or run.origin == origin or run.flow == without_credentials(ref)
        if is_this_flow and run.folder == str(installation.folder) and run.status != "done":
            if unreadable:
                raise InputError(
                    f"{unreadable.error}. That run may be the one meant: "
                    f"for the one before it, use `hmz resume {run.id}`"
                )
            return run
    of_flow = f" of {without_credentials(ref)}" if ref else ""
    mend = "leave out --resume to start one" if ref else "see `hmz runs list`"
    if unreadable:
        mend += f". It may be this one: {unreadable.error}"
    raise InputError(f"there is no unfinished run{of_flow} in {installation.folder}: {mend}")


def _is_empty(record: Path) -> bool:
    try:
        return record.stat().st_size == 0
    except OSError:
        return True


def hold_unfinished(path: Path, secrets: Secrets | None) -> tuple[Record, Past]:
    record, past = Record.reopen(path)
    if secrets is not None:
        vars(past.started).update(secrets.reveal(vars(past.started)))
        past.state, past.pins = secrets.reveal(past.state), secrets.reveal(past.pins)
    try:
        if past.status == "done":
            raise InputError(f"run {path.stem} has finished: start another with `hmz exec`")
        if not Path(folder := past.started.folder).is_dir():
            raise InputError(f"run {path.stem} was started in {folder}: put that folder back")
        check_state(path, past)
    except BaseException:
        record.close()
        raise
    return record, past
