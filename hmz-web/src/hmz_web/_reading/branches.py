"""The branches that a run kept, from its report."""

from dataclasses import dataclass

from hmz.sdk.display import Report


@dataclass(frozen=True, kw_only=True)
class Branch:
    name: str
    """A branch's short name, or another ref in full."""
    title: str
    base: str
    """A commit of the work that it was started from, which is not part of its diff."""
    status: str = ""
    diffstat: str = ""
    host: str = ""
    folder: str = ""


def kept_branches(report: Report) -> dict[str, Branch]:
    """Return, by name, the branch that gathers the work, each task's, and the other kept ones."""
    host = str(report.artifacts.get("branch_host") or "")
    listed = report.artifacts.get("tasks")
    entries = [one for one in listed if isinstance(one, dict)] if isinstance(listed, list) else []
    bases = {str(one.get("branch")): str(one.get("base") or "") for one in entries}
    kept = {work["branch"]: work for work in report.work if work["branch"]}

    def branch(name: str, title: str, status: str = "", diffstat: str = "") -> Branch:
        work = kept.get(name, {})
        return Branch(
            name=name,
            title=title,
            base=bases.get(name) or report.commit or "HEAD",
            status=status,
            diffstat=diffstat or work.get("diffstat", ""),
            host=work.get("host", host),
            folder=work.get("folder", ""),
        )

    found = [branch(report.branch, "All the gathered work")] if report.branch else []
    found += [
        branch(task.branch, task.title, task.status, task.diffstat)
        for task in report.tasks
        # A task that has not begun has a name for its branch, but no branch.
        if task.branch and (task.diffstat or task.status != "skipped")
    ]
    found += [branch(name, work["label"] or "Kept work") for name, work in kept.items()]
    by_name: dict[str, Branch] = {}
    for one in found:
        by_name.setdefault(one.name, one)
    return by_name
