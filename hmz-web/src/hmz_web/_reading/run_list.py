"""The list of runs: its order, search and status filter."""

from collections.abc import Sequence

from hmz.sdk import History, RunSummary
from hmz_web._reading.record_cache import RecordCache

STATUSES = (
    "waiting",
    "running",
    "done",
    "did not pass",
    "failed",
    "spent",
    "stopped",
    "crashed",
    "refused",
    "unreadable",
)
_FIRST = {"waiting": 0, "running": 1}


def status_of(run: RunSummary) -> str:
    """Return the one of `STATUSES` that the page shows for a run."""
    if run.status == "running" and run.questions:
        return "waiting"
    return "did not pass" if run.status == "done" and run.result is False else run.status


class RunList:
    def __init__(self, history: History) -> None:
        # A run can be killed without its record changing.
        self._cache = RecordCache(history, history.get, lambda run: run.status != "running")

    def summaries(self) -> list[RunSummary]:
        """Return every run: those that wait for an answer, those running, then the newest."""
        return sorted(self._cache.values(), key=lambda run: _FIRST.get(status_of(run), 2))


def search(runs: Sequence[RunSummary], query: str) -> Sequence[RunSummary]:
    """Return the runs that have every word of `query`, in any case."""
    words = query.casefold().split()

    def matches(run: RunSummary) -> bool:
        parts = (run.id, run.name, run.task, run.folder, status_of(run), *run.agents.values())
        text = " ".join(map(str, parts)).casefold()
        return all(word in text for word in words)

    return [run for run in runs if matches(run)] if words else runs
