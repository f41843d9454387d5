"""What `hmz new` writes is installed and tested for real."""

import sys

import pytest

from hmz.cli import main

KINDS = ["flow", "flowverse", "driver"]


def refusal(capsys, *arguments):
    with pytest.raises(SystemExit) as ending:
        main(["new", *arguments])
    assert ending.value.code == 2
    return capsys.readouterr().err


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("kind", KINDS)
def test_a_bad_name_writes_nothing(kind, here, capsys):
    for name in ["", "../up", "Walrus", "two words", "9lives", "end-", "é", "a\n", "x" * 33]:
        assert f"is not a valid {kind} name" in refusal(capsys, kind, name)
    assert not list(here.iterdir())


@pytest.mark.parametrize(("kind", "name"), [("driver", "fake"), ("flowverse", "official")])
def test_a_name_that_is_taken_is_refused(kind, name, here, capsys):
    assert "choose another name" in refusal(capsys, kind, name)
    assert not list(here.iterdir())


@pytest.mark.parametrize(
    ("kind", "mine"),
    [
        ("driver", "hmz-driver-walrus/notes"),
        ("flowverse", "hmz-flowverse-walrus"),
        ("flow", ".hmz/flows/walrus/notes"),
        ("flow", ".hmz/flows/walrus.py"),
        ("flow", ".hmz/tests/test_walrus_flow.py"),
        ("flow", ".hmz/tests"),
    ],
)
def test_nothing_is_overwritten_or_half_written(kind, mine, here, capsys):
    (here / mine).parent.mkdir(parents=True, exist_ok=True)
    (here / mine).write_text("mine")
    before = set(here.rglob("*"))
    assert "exists" in refusal(capsys, kind, "walrus")
    assert set(here.rglob("*")) == before
    assert (here / mine).read_text() == "mine"


@pytest.mark.slow
def test_it_needs_none_of_the_test_tools(sealed):
    without = "import sys; sys.modules.update(pytest=None)"
    program = f"{without}; from hmz.cli import main; main()"
    done = sealed.run(sys.executable, "-c", program, "new", "driver", "walrus")
    assert done.returncode == 0, done.stderr
    done = sealed.run(sys.executable, "-c", program, "new", "flow", "walrus")
    assert "pip install pytest" in done.stdout


@pytest.mark.slow
def test_a_new_driver_passes_the_suite(author):
    folder = author.new("driver", "sea-lion")
    author.lint(folder / "src", folder / "tests")
    assert '["hmz-core>=0.1,<0.2"]' in (folder / "pyproject.toml").read_text()
    author.install(folder)
    assert "16 passed" in author.pytest(folder)


@pytest.mark.real("kimi")
def test_a_new_acp_profile_drives_a_real_cli(author, sealed):
    sealed.require("kimi")
    folder = author.new("driver", "moon", "--acp")
    author.lint(folder / "src", folder / "tests")
    plugin = folder / "src/hmz_driver_moon/plugin.py"
    text = plugin.read_text().replace('("moon", "acp")', '("kimi", "acp")')
    plugin.write_text(text.replace("~/.moon", "~/.kimi-code"))
    author.install(folder)
    task = "[[bash: touch made]] [[say: waxing]]"
    assert "waxing" in author.hmz(
        "exec", "-f", "chat", "-a", "moon", "-p", "budget.duration=200", task
    )
    assert (sealed.project / "made").exists()
    assert "test_a_session_remembers" in author.pytest("--collect-only", folder)


@pytest.mark.slow
def test_a_new_flow_passes_its_test_apart_from_the_projects_and_runs(author, sealed):
    author.new("flow", "tidy_up")
    author.lint(".hmz/flows/tidy_up", ".hmz/tests")
    author.new("flow", "second")
    (sealed.project / "test_mine.py").write_text("def test_mine(): pass")
    assert "1 passed" in author.pytest()
    (sealed.project / "conftest.py").write_text("import a_dependency_of_the_project")
    assert "4 passed" in author.pytest(".hmz/tests")
    author.hmz("exec", "-f", "tidy_up", "-a", "fake", "-p", "check=ls made", "[[bash: touch made]]")


@pytest.mark.slow
@pytest.mark.parametrize("how", [[], ["--editable"]], ids=["wheel", "editable"])
def test_a_new_flowverse_installs_as_a_package(author, how):
    folder = author.new("flowverse", "arctic")
    author.install(*how, folder)
    assert "3 passed" in author.pytest(folder)
    (folder / "flows/second_look.py").rename(folder / "flows/renamed.py")
    name = "renamed" if how else "second_look"
    assert "seen" in author.hmz("exec", "-f", f"@arctic/{name}", "-a", "fake", "[[say: seen]]")


@pytest.mark.slow
def test_a_new_flowverse_is_added_from_git(author):
    folder = author.new("flowverse", "arctic")
    author.lint(folder / "flows", folder / "src", folder / "tests")
    for command in (["init"], ["add", "."], ["commit", "--message=Start"]):
        author.run("git", "-C", folder, *command)
    author.hmz("verse", "add", "arctic", folder.as_uri())
    assert "seen" in author.hmz("exec", "-f", "@arctic/second_look", "-a", "fake", "[[say: seen]]")
