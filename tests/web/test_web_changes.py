"""The diffs of kept branches."""

import re
import subprocess

import pytest

from hmz.plugins import events
from hmz_web._markup import patch
from hmz_web._markup.patch import parse_patch


@pytest.fixture
def git(web):
    def git(*arguments):
        author = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
        command = ["git", *author, "-C", web.hmz.folder, *arguments]
        return subprocess.check_output(command, text=True).strip()

    git("init", "-q", "-b", "main")
    return git


@pytest.fixture
def commit(web, git):
    def commit(files):
        for name, text in files.items():
            (web.hmz.folder / name).write_text(text)
        git("add", "-A")
        git("commit", "-qm", "change")
        return git("rev-parse", "HEAD")

    return commit


def names(response):
    assert response.status_code == 200, response.text
    return re.findall(r'<span class="mono wrap">(.*)</span>', response.text)


def test_a_task_shows_only_its_own_change_and_the_gathered_branch_all(web, record, git, commit):
    start = commit({"a.py": "x = 1\n"})
    git("switch", "-qc", "all")
    base = commit({"other.txt": "other\n"})
    commit({"a.py": "def f(): pass\n", "<b>é x.html": "<script>\n"})
    git("branch", "two")
    task = {"title": "Two", "status": "merged", "branch": "two", "base": base, "diffstat": "2"}
    gone = task | {"branch": "--output=written"}
    run = record(
        events.ArtifactSet(name="branch", value="all"),
        events.ArtifactSet(name="tasks", value=[task, gone]),
        commit=start,
    )

    two = web.get(f"/runs/{run}/diff?branch=two")
    assert names(two) == ["&lt;b&gt;é x.html", "a.py"]
    assert '<span class="k">def</span>' in two.text
    assert "<script>" not in two.text
    assert names(web.get(f"/runs/{run}/diff?branch=all"))[-1] == "other.txt"
    assert "not in the repository" in web.get(f"/runs/{run}/diff?branch=--output=written").text


def test_no_program_that_the_repository_names_is_run(web, record, git, commit):
    start = commit({".gitattributes": "* diff=mine filter=mine\n", "a.txt": "old\n"})
    commit({"a.txt": "new\n"})
    marker, blob = web.hmz.folder / "ran", git("rev-parse", "HEAD:a.txt")
    git("remote", "add", "origin", str(web.hmz.folder))
    git("config", "remote.origin.promisor", "true")
    keys = ["diff.external", "diff.mine.command", "diff.mine.textconv", "filter.mine.clean"]
    for key in (*keys, "core.pager", "core.fsmonitor", "remote.origin.uploadpack"):
        git("config", key, f"touch {marker}; false")
    run = record(events.ArtifactSet(name="branch", value="main"), commit=start)

    assert names(web.get(f"/runs/{run}/diff?branch=main")) == ["a.txt"]
    (web.hmz.folder / ".git/objects" / blob[:2] / blob[2:]).unlink()
    assert "git could not compare" in web.get(f"/runs/{run}/diff?branch=main").text
    assert not marker.exists()


def test_a_branch_on_another_machine_is_named(web, record):
    artifacts = {"branch": "all", "branch_host": "ssh@box"}
    run = record(*(events.ArtifactSet(name=name, value=one) for name, one in artifacts.items()))
    assert "this branch is on ssh@box" in web.get(f"/runs/{run}/diff?branch=all").text


def test_a_patch_is_numbered_and_hides_nothing(monkeypatch):
    monkeypatch.setattr(patch, "MAX_FILE_LINES", 5)
    renamed, binary = parse_patch(
        "diff --git old name new name\nrename from old name\nrename to new name\n"
        "--- old name\n+++ new name\n@@ -7,3 +9,3 @@ heading\n same\n--- gone\n"
        "+diff --git a\u202e\rb\n\\ No newline at end of file\n+past the limit\n"
        "diff --git a b.png a b.png\nnew file mode 100644\nBinary files differ\n"
    )
    assert (renamed.name, renamed.notes) == ("new name", ["renamed from old name"])
    assert (renamed.added, renamed.removed, renamed.left_out) == (2, 1, 1)
    assert renamed.lines[1:4] == [
        ("same", 7, 9, "same"),
        ("removed", 8, None, "-- gone"),
        ("added", None, 10, r"diff --git a\u202e\rb"),
    ]
    assert (binary.name, binary.notes, binary.lines) == ("a b.png", ["new", "binary"], [])
