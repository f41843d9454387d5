"""A run's report, and the usage after each of its reports of spend, read in one pass."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from hmz.plugins import events
from hmz.sdk import History, RunSummary
from hmz.sdk.display import Report, make_report
from hmz_web._reading.calls import TREE_KINDS

_KINDS: tuple[type[events.Event], ...] = (
    *TREE_KINDS,
    events.ArtifactSet,
    events.Unanswered,
    events.HostRefused,
    events.Notice,
)


def read_report(history: History, run: RunSummary) -> tuple[Report, list[dict[str, Any]]]:
    totals = []

    def recorded() -> Iterator[events.Event]:
        for _, event in history.numbered(run.id, *_KINDS):
            if isinstance(event, events.Spent):
                totals.append(event.total)
            yield event

    # A copy, since a report redacts its run, and a question's options must stay as they are.
    return make_report(replace(run), recorded()), totals
