"""What a run achieved, what needs the user, and what to do next, gathered from its record."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from hmz.plugins import events
from hmz.records import RunSummary, map_strings, secret_hider
from hmz.sdk.display._advice import (
    branch_host_of,
    branch_of,
    has_branch_passed,
    larger_limits,
    merge_command,
    outcome_of,
    warning_of,
    without_merge_advice,
)
from hmz.sdk.display._labels import Labels
from hmz.sdk.display._questions import answer_command
from hmz.sdk.display._tasks import CallTasks, Task, listed_tasks


@dataclass(kw_only=True)
class Report:
    """A run's report. `hmz runs report --json` prints these fields, with the run's summary."""

    run: RunSummary
    outcome: str
    """Such as `finished`, `returned False` or `crashed`."""
    version: str = ""
    commit: str = ""
    resumptions: int = 0
    tasks: list[Task] = field(default_factory=list)
    branch: str = ""
    artifacts: dict[str, Any] = field(default_factory=dict)
    unanswered: list[str] = field(default_factory=list)
    """The questions that were skipped."""
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What plugins said as the run ended, besides the kept work."""
    next: list[str] = field(default_factory=list)
    """Shell commands, the most useful first."""

    @property
    def work(self) -> list[dict[str, Any]]:
        """The worktrees that the run kept."""
        return list(self.artifacts.get("work", ()))


def make_report(run: RunSummary, recorded: Iterable[events.Event]) -> Report:
    """Return the report of `run`, which may be running or have crashed, from its events.

    A report is meant to be published, so it hides what looks like a secret.
    """
    outcome = "is waiting for an answer" if run.questions else outcome_of(run.status, run.result)
    reader = _Reader(Report(run=run, outcome=outcome))
    for event in recorded:
        reader.add(event)
    return reader.finish()


class _Reader:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._started: events.RunStarted | None = None
        self._labels = Labels()
        self._labelled, self._unlabelled = CallTasks(), CallTasks(unlabelled=True)
        self._is_resumable = False
        self._refused_hosts: dict[str, dict[str, None]] = {}
        self._hide_secrets = secret_hider()

    def add(self, event: events.Event) -> None:
        report = self._report
        for reader in (self._labels, self._labelled, self._unlabelled):
            reader.add(event)
        match event:
            case events.RunStarted():
                self._started, report.notes = event, []
                report.resumptions += event.resumed
                report.run.agents, report.run.task = event.agents, event.task
                report.version, report.commit = event.version, report.commit or event.commit
            case events.CallStarted():
                self._is_resumable |= event.resumable
            case events.ArtifactSet():
                report.artifacts[event.name] = event.value
            case events.Unanswered():
                label = self._labels.calls.get(event.call)
                report.unanswered.append(f"{event.prompt} ({label})" if label else event.prompt)
            case events.HostRefused():
                self._refused_hosts.setdefault(event.role, {})[event.host] = None
            case events.Notice(level="warning"):
                report.warnings.append(event.text)
            case events.Notice(level="summary"):
                report.notes.append(event.text)

    def finish(self) -> Report:
        report, run = self._report, self._report.run
        if run.status == "crashed":
            self._labelled.interrupt("crashed")
            self._unlabelled.interrupt("crashed")
        report.warnings += [
            f"{role} was refused connections to {', '.join(hosts)}"
            for role, hosts in self._refused_hosts.items()
        ]
        self._redact()
        listed = listed_tasks(report.artifacts, priced=run.priced)
        report.tasks = listed or self._labelled.tasks or self._unlabelled.tasks
        self._link_tasks()
        report.branch = branch_of(report.artifacts)
        report.unanswered = list(dict.fromkeys(report.unanswered))
        warnings = filter(None, (warning_of(report.artifacts), *report.warnings))
        report.warnings = list(dict.fromkeys(warnings))
        has_passed = run.status == "done" and run.result is not False
        report.notes = [
            note if has_passed else without_merge_advice(note)
            for note in report.notes
            if not any(work["folder"] in note for work in report.work)
        ]
        report.next = list(self._next_commands(listed, has_passed)) or [f"hmz runs show {run.id}"]
        return report

    def _redact(self) -> None:
        report = self._report
        holders: list[tuple[object, str]] = [
            (report.run, "task result error questions"),
            (report, "artifacts unanswered warnings notes"),
        ]
        holders += [(task, "title reason") for task in self._labelled.tasks]
        for holder, names in holders:
            for name in names.split():
                setattr(holder, name, map_strings(getattr(holder, name), self._hide_secrets))

    def _link_tasks(self) -> None:
        """Give each task the call and the kept work whose label is its `TITLE` or `ID. TITLE`."""
        calls = {task.title: task for task in self._labelled.tasks}
        kept = {work["label"]: work for work in self._report.work if work["label"]}
        labels = {*calls, *kept}
        for task in self._report.tasks:
            # A flow may have shortened the title, so the number is enough.
            numbered = (label for label in calls if label.startswith(f"{task.id}. "))
            label = task.title if task.title in labels else next(numbered, "")
            if call := calls.get(label):
                task.call = task.call or call.call
                if (task.status, call.status) == ("skipped", "running"):
                    task.status = "running"
            if work := kept.get(label):
                task.branch = task.branch or work["branch"]
                task.diffstat = task.diffstat or work["diffstat"]

    def _next_commands(self, listed: list[Task], has_passed: bool) -> Iterator[str]:
        report, run = self._report, self._report.run
        if run.status == "running":
            yield from (answer_command(run.id, question) for question in run.questions)
            yield f"hmz runs show {run.id} --follow"
            return
        if run.status != "done" and self._is_resumable and self._started:
            options = larger_limits(self._started, run.usage, run.refusing_limits)
            yield f"hmz resume {run.id}{options}"
        if report.branch and has_branch_passed(run.status, run.result, listed):
            yield merge_command(report.branch, branch_host_of(report.artifacts))
        for work in report.work:
            if work["passed"] and work["branch"]:
                yield merge_command(work["branch"], work["host"])
        if not has_passed or not all(task.has_passed for task in report.tasks):
            yield f"hmz runs show {run.id} --full"
