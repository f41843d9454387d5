"""Where a run's record goes: into the user's history, or to a test's journal file."""

from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

from hmz.flows import InputError
from hmz.plugins import events
from hmz.records import (
    PidFile,
    Record,
    Redactor,
    ResumeState,
    claim_checkouts,
    find_unfinished,
    reopen,
    reopen_unfinished,
)
from hmz.runs._installation import Installation
from hmz.runs._request import RunRequest


class RecordStore(Protocol):
    def create(self, run: str, started: events.RunStarted) -> Record | None:
        """Create and lock a new run's record. Return None if the run is not recorded."""

    def reopen(self, request: RunRequest, redactor: Redactor) -> tuple[Record, ResumeState]:
        """Lock and replay the record of the run that `request` resumes."""

    def pid_file(self, run: str) -> PidFile | None:
        """Return the file through which `hmz runs stop` finds the run, if it can."""

    def log_path(self, run: str) -> Path | None:
        """Return where the run's debug log goes, if it can have one."""

    def claim(self, run: str, workdirs: Iterable[str]) -> list[str]:
        """Note the run's local workdirs. Return a warning for each live run that shares one."""


class HistoryStore:
    """Keeps each run with the user's others, where `hmz runs` lists it."""

    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._history = installation.history

    def create(self, run: str, started: events.RunStarted) -> Record:
        return Record.create(self._history.path(run), started)

    def reopen(self, request: RunRequest, redactor: Redactor) -> tuple[Record, ResumeState]:
        if isinstance(request.resume, str):
            run = self._history.get(request.resume)
        else:
            # Use a separate loader: the run's own must not resolve a ref before its pins are back.
            origin = None if request.ref is None else request.origin(self._installation.loader())
            run = find_unfinished(self._history, self._installation.folder, request.ref, origin)
        return reopen_unfinished(self._history.path(run.id), redactor)

    def pid_file(self, run: str) -> PidFile:
        return PidFile(self._history.path(run))

    def log_path(self, run: str) -> Path:
        return self._history.log_path(run)

    def claim(self, run: str, workdirs: Iterable[str]) -> list[str]:
        return [
            f"run {other.id} ({other.name}) is also working in {checkout}, so the two may "
            "overwrite each other's changes: use -e workspace=worktree, "
            f"or `hmz runs stop {other.id}`"
            for other, checkout in claim_checkouts(self._history, run, workdirs)
        ]


class JournalStore:
    """Keeps the latest run in one file, or keeps nothing. Even a finished run can be resumed."""

    def __init__(self, path: Path | None) -> None:
        self._path = path

    def create(self, run: str, started: events.RunStarted) -> Record | None:
        return Record.replace(self._path, started) if self._path else None

    def reopen(self, request: RunRequest, redactor: Redactor) -> tuple[Record, ResumeState]:
        if self._path is None or not self._path.is_file():
            raise InputError("there is nothing to resume: give the `journal` of an earlier run")
        return reopen(self._path)

    def pid_file(self, run: str) -> None:
        return None

    def log_path(self, run: str) -> None:
        return None

    def claim(self, run: str, workdirs: Iterable[str]) -> list[str]:
        return []
