"""The manual's examples, laid out in one project and run as printed."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# The page on plugins builds distributions of its own, and has its own tests.
PAGES = sorted(set((ROOT / "docs").glob("*.md")) - {ROOT / "docs/plugins.md"})


def blocks(language, pages=PAGES):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return [block for page in pages for block in pattern.findall(page.read_text())]


@pytest.fixture
def project(sealed):
    for block in blocks("python"):
        if named := re.match(r"# (\S+\.py)\n", block):
            (file := sealed.project / named[1]).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(block)
    return sealed


@pytest.mark.real("claude", "codex")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if "\nhmz exec" in page.read_text() or page.stem == "flowverses"],
    ids=lambda page: page.stem,
)
def test_the_commands_work(project, page):
    for program in ("claude", "codex"):
        project.require(program)
    project.model.default_script = '[[say: {"faults": []}]]'
    for script in blocks("sh", [page]):
        done = project.run("bash", "-ex", "-c", script)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_the_tests_pass_the_script_runs_and_the_flows_are_well_typed(project):
    for arguments in (
        ("-m", "pytest", "-o", "asyncio_mode=auto"),
        ("run_it.py",),
        ("-m", "mypy", "--strict", ".hmz/flows"),
    ):
        done = project.run(sys.executable, *arguments)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_the_settings_and_the_table_are_true(sealed):
    projects, users = blocks("toml", [ROOT / "docs/reference.md"])
    (sealed.project / ".hmz").mkdir(exist_ok=True)
    (sealed.project / ".hmz/config.toml").write_text(projects)
    (sealed.hmz_home / "config.toml").write_text(users)
    findings = json.loads(sealed.hmz("doctor", "--json").stdout)
    assert [one["status"] for one in findings if "config.toml" in str(one)] == ["ok", "ok"]
    assert blocks("text", [ROOT / "docs/drivers.md"]) == [sealed.hmz("drivers").stdout]


def test_every_link_leads_somewhere():
    listed = subprocess.check_output(["git", "ls-files", "*.md"], cwd=ROOT, text=True)
    for page in (ROOT / name for name in listed.split()):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]
                assert anchor in slugs, f"{page}: {path}#{anchor}"
