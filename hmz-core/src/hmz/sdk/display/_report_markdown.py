"""A run's report as Markdown, to paste into a pull request."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hmz.sdk.display._advice import branch_host_of, warning_of
from hmz.sdk.display._amounts import cost_of, spent_of
from hmz.sdk.display._markdown import code, code_block, table, text
from hmz.sdk.display._report import Report
from hmz.sdk.display._tasks import Task, listed_tasks, most_urgent, tally
from hmz.sdk.display._text import brief

# These keep a report within the 65,536 characters of a pull request's description.
_MAX_ROWS = 100
_MAX_ITEMS = 10
_MAX_BLOCK = 3000
_MAX_REASON = 200


def report_markdown(report: Report) -> str:
    """Return the report as Markdown, in which no words of a task, agent or flow are markup."""
    sections = {
        "Tasks": _tasks(report.tasks),
        "Kept work": _kept_work(report.work, report.tasks),
        "Result": _result(report),
        "Needs you": _needs_you(report),
        "Warnings": _items(report.warnings),
        "Next": [code_block("\n".join(report.next), "sh")],
    }
    blocks = list(_opening(report))
    for title, section in sections.items():
        if content := "\n".join(section).strip():
            blocks += [f"### {title}", content]
    return "\n\n".join([*blocks, _footer(report)]) + "\n"


def _opening(report: Report) -> Iterator[str]:
    run = report.run
    counts = f": {text(brief(tally(report.tasks)))}" if report.tasks else ""
    yield f"## {code(run.name)} {report.outcome}{counts}"
    first_line, has_more, _ = run.task.strip().partition("\n")
    host = branch_host_of(report.artifacts)
    facts = {
        "Task": text(brief(first_line + (" …" if has_more else ""), 300)),
        "Branch": " on ".join(map(code, filter(None, (report.branch, host)))),
        "Agents": ", ".join(f"{text(role)} on {code(one)}" for role, one in run.agents.items()),
        "Spent": spent_of(run.usage, {}, priced=run.priced),
    }
    yield "\n".join(f"- **{name}:** {fact}" for name, fact in facts.items() if fact)


def _tasks(tasks: Sequence[Task]) -> Iterator[str]:
    if not tasks:
        return
    rows = [
        (
            text(brief(str(task.id), 40)),
            text(brief(task.title)),
            f"{'✓' if task.has_passed else '…' if task.status == 'running' else '✗'} "
            + text(brief(task.status, 20)),
            text(brief(task.diffstat, 40)),
            "" if task.cost is None else cost_of(task.cost, priced=task.priced),
            text(brief(task.reason, _MAX_REASON)),
        )
        for task in most_urgent(tasks, _MAX_ROWS)
    ]
    yield table(("No.", "Task", "Status", "Changes", "Cost", "Reason"), rows)
    yield _left_out(len(tasks), _MAX_ROWS)


def _kept_work(kept: Sequence[Mapping[str, Any]], tasks: Sequence[Task]) -> Iterator[str]:
    if not kept:
        return
    # A worktree's own figure also counts the other tasks' work that was merged into it.
    diffstats = {task.branch: task.diffstat for task in tasks if task.branch}
    rows = [
        (
            text(brief(work["label"])),
            code(work["branch"] or ":".join(filter(None, (work["host"], work["folder"])))),
            text(brief(diffstats.get(work["branch"]) or work["diffstat"], 40)),
            "yes" if work["passed"] and work["branch"] else "no",
            text(brief(work["note"], _MAX_REASON)),
        )
        for work in kept[:_MAX_ROWS]
    ]
    yield table(("From", "Kept as", "Changes", "Ready to merge", "Note"), rows)
    yield _left_out(len(kept), _MAX_ROWS)


def _result(report: Report) -> Iterator[str]:
    result = report.run.result
    if result not in (None, "") and not isinstance(result, bool):
        is_text = isinstance(result, str)
        shown = result if is_text else json.dumps(result, ensure_ascii=False, indent=2)
        yield code_block(_cut(shown), "text" if is_text else "json") + "\n"
    shown_elsewhere = {
        "work": True,
        "branch": report.branch,
        "branch_host": branch_host_of(report.artifacts),
        "warning": warning_of(report.artifacts),
        "tasks": listed_tasks(report.artifacts, priced=True),
    }
    others = [name for name in report.artifacts if not shown_elsewhere.get(name)]
    for name in others[:_MAX_ROWS]:
        value = json.dumps(report.artifacts[name], ensure_ascii=False)
        yield f"- {code(brief(name))}: {code(brief(value, _MAX_REASON))}"
    yield _left_out(len(others), _MAX_ROWS)


def _needs_you(report: Report) -> Iterator[str]:
    run = report.run
    if run.status == "crashed":
        yield "- hmz was killed during the run, so it did not save or list any open worktree."
    elif run.error:
        yield f"The run {report.outcome}:\n\n{code_block(_cut(run.error))}\n"
    elif run.result is False and all(task.has_passed for task in report.tasks):
        yield "- The flow returned False, so its work has not passed."
    # Until a run is done, its remaining tasks are for the run to try, and not for the user.
    waiting = ("running", "skipped") if run.status != "done" else ()
    unpassed = [task for task in report.tasks if not task.has_passed and task.status not in waiting]
    for task in unpassed[:_MAX_ITEMS]:
        yield f"- {_what_is_left(task, run.id)}"
    if len(unpassed) > _MAX_ITEMS:
        yield f"- {len(unpassed) - _MAX_ITEMS} more tasks did not pass."
    yield from _items([f"Question {one['id']} is waiting: {one['text']}" for one in run.questions])
    yield from _items([f"Nobody answered: {question}" for question in report.unanswered])
    yield from _items(report.notes)


def _what_is_left(task: Task, run: str) -> str:
    name = ", ".join(filter(None, (brief(str(task.id), 40), brief(task.title, 80))))
    line = f"Task {text(name)}: {text(brief(task.status, 20))}."
    if task.branch and task.status != "skipped":
        line += f" Its work is on {code(task.branch)}."
    if task.call:
        line += f" See `hmz runs show {run} --full --call {task.call}`."
    return line


def _items(items: Sequence[str]) -> Iterator[str]:
    for item in items[:_MAX_ITEMS]:
        yield f"- {text(brief(item, 500))}"
    if len(items) > _MAX_ITEMS:
        yield f"- `--json` lists {len(items) - _MAX_ITEMS} more."


def _footer(report: Report) -> str:
    times = {1: "once", 2: "twice"}.get(report.resumptions, f"{report.resumptions} times")
    parts = (
        f"Run {code(report.run.id)}",
        f"resumed {times}" if report.resumptions else "",
        f"from commit {code(report.commit[:12])}" if report.commit else "",
        f"hmz {text(report.version)}" if report.version else "",
    )
    return " · ".join(filter(None, parts))


def _left_out(total: int, limit: int) -> str:
    return f"\n`--json` lists {total - limit} more." if total > limit else ""


def _cut(content: str) -> str:
    return content if len(content) <= _MAX_BLOCK else f"{content[:_MAX_BLOCK]}…"
