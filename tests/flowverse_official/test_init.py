import json
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from hmz.cli import main
from hmz.sdk import Hmz

PROGRAMS = "claude python3 uv poetry npm pnpm yarn bun cargo go make"
PYTEST = {"tests/test_shop.py": "def test_total(): ..."}
UNITTEST = {"tests/test_shop.py": "import unittest\nclass Shop(unittest.TestCase): ..."}
PACKAGE = '[build-system]\n[project]\nname = "shop"\n'
PIP = ".venv/bin/python -m pip install"
VENV = "python3 -m venv .venv"
POETRY = "env -u VIRTUAL_ENV -u CONDA_PREFIX POETRY_VIRTUALENVS_IN_PROJECT=true poetry install"


def package_json(test="node --test", **more):
    return {"package.json": json.dumps({"scripts": {"test": test}, **more})}


def saved(content):
    return content.encode() if isinstance(content, str) else content


@pytest.fixture
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "my prøject").mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def init(project, tmp_path, monkeypatch, capsys):
    """Write these files, put only these programs on PATH, and run `hmz init`."""

    def init(files, programs=PROGRAMS):
        for name, content in files.items():
            (project / name).parent.mkdir(parents=True, exist_ok=True)
            (project / name).write_bytes(saved(content))
        (folder := tmp_path / "bin").mkdir()
        (folder / "git").symlink_to(shutil.which("git"))
        for name in programs.split():
            (folder / name).touch(0o755)
        monkeypatch.setenv("PATH", str(folder))
        with pytest.raises(SystemExit) as exit:
            main(["init"])
        said = "".join(capsys.readouterr())
        if exit.value.code:
            return SimpleNamespace(status=exit.value.code, said=said)
        assert (project / ".hmz/config.toml").read_text() in said
        settings = Hmz().settings
        return SimpleNamespace(
            status=0,
            said=said,
            settings=settings,
            check=settings.flows["until"].params.get("check"),
            setup=settings.worktree.setup,
        )

    return init


PROJECTS = {
    "uv": (
        {"uv.lock": "", "pyproject.toml": PACKAGE + '[dependency-groups]\ndev = ["pytest"]'},
        "uv run python -m pytest",
        "uv sync",
    ),
    "uv, with pytest in an extra": (
        {"pyproject.toml": PACKAGE + 'optional-dependencies."a b" = ["pytest"]\n[tool.uv]'},
        "uv run --extra 'a b' python -m pytest",
        "uv sync --extra 'a b'",
    ),
    "uv, without pytest": (
        {"uv.lock": "", "pyproject.toml": PACKAGE + "[tool.pytest.ini_options]"},
        "uv run --with pytest python -m pytest",
        "uv sync",
    ),
    "uv and make": (
        {"uv.lock": "", "pyproject.toml": 'dependency-groups.test = ["pytest"]'}
        | {"Makefile": "test:\n\tpytest"},
        "uv run --group test make test",
        "uv sync --group test",
    ),
    "poetry": (
        {"pyproject.toml": '[tool.poetry.group.qa]\noptional = true\ndependencies.pytest = "*"'},
        "poetry run python -m pytest",
        f"{POETRY} --with qa",
    ),
    "pip, with a src layout": (
        {"pyproject.toml": PACKAGE + "optional-dependencies = {docs = [], test = []}"}
        | {"src/shop/__init__.py": ""},
        "PYTHONPATH=src python3 -m pytest",
        f"{VENV} && {PIP} -e '.[test]' pytest",
    ),
    "pip, with a venv": (
        {"requirements.txt": "", "requirements/dev.txt": "", "venv/pyvenv.cfg": ""},
        'PATH="$PWD/venv/bin:$PATH" python3 -m pytest',
        f"{VENV} && {PIP} -r requirements.txt && {PIP} -r requirements/dev.txt && {PIP} pytest",
    ),
    "setup.py": (
        {"setup.py": 'setup(extras_require={"docs": [], "testing": []})'},
        "python3 -m pytest",
        f"{VENV} && {PIP} -e '.[testing]' pytest",
    ),
    "an application": (
        {"pyproject.toml": 'project.dependencies = ["flask>=3"]\ndependency-groups.dev = []'},
        "python3 -m pytest",
        f"{VENV} && {PIP} 'pip>=25.1' && {PIP} 'flask>=3' pytest --group dev",
    ),
    "unittest": (UNITTEST, "python3 -m unittest discover -s tests", VENV),
    "unittest, which would miss a file": (
        UNITTEST | {"tests/test_more.py": "def test_more(): ..."},
        "python3 -m pytest",
        f"{VENV} && {PIP} pytest",
    ),
    "django": ({"manage.py": ""}, "python3 manage.py test", VENV),
    "python, with npm only for a formatter": (
        {
            "uv.lock": "",
            "pyproject.toml": 'project.dependencies = ["pytest"]',
            "package.json": "{}",
        },
        "uv run python -m pytest",
        "uv sync",
    ),
    "npm": (package_json(), "CI=true npm run test", "npm install --no-save"),
    "pnpm": (package_json() | {"pnpm-lock.yaml": ""}, "CI=true pnpm run test", "pnpm install"),
    "yarn": (package_json(packageManager="yarn@4.1.0"), "CI=true yarn run test", "yarn install"),
    "cargo": ({"Cargo.toml": "[workspace]"}, "cargo test --workspace", ""),
    "go and npm": (
        package_json() | {"go.mod": ""},
        "CI=true npm run test && go test ./...",
        "npm install --no-save",
    ),
    "go, with a linter in make": (
        {"go.mod": "", "Makefile": "check:\n\tlint"},
        "go test ./...",
        "",
    ),
}


@pytest.mark.parametrize("name", PROJECTS)
def test_the_check_and_the_set_up_fit_the_project(init, name):
    files, check, setup = PROJECTS[name]
    done = init(PYTEST | files)
    assert (done.check, done.setup) == (check, setup)
    assert (done.settings.agent, done.settings.max_cost) == ("claude", 10)


@pytest.mark.slow
@pytest.mark.parametrize("name", PROJECTS)
def test_a_bom_and_windows_line_ends_change_nothing(init, name):
    files, *expected = PROJECTS[name]
    files = PYTEST | files
    done = init({file: "\ufeff" + text.replace("\n", "\r\n") for file, text in files.items()})
    assert [done.check, done.setup] == expected


@pytest.mark.parametrize(
    ("makefile", "check"),
    [
        ("test: build ## Run the tests: all\n\t@echo Testing\n\t@./run \\\n\t  --all", "make test"),
        ("lint test: ; ./run", "make test"),
        ("test: unit\n\t@echo Passed\nunit:\n\t./run", "make test"),
        ("test: FLAGS = -g\ntest:\n\t./run", "make test"),
        ("# caf\xe9\ncheck:\n\t./run", "make -B check"),
        (".PHONY: check\ncheck:\n\t./run", "make check"),
        ("test := ./run\nall:\n\t./run", None),
        (".PHONY: test\nall:\n\t./run", None),
        ("test:\n\t@echo 'No tests yet'", None),
        ("test: build\n\t-./run\nbuild:\n\tcc", None),
        ("test: build\n\t./run || true\nbuild:\n\tcc", None),
        ("test: test main.c", None),
    ],
)
def test_a_make_target_is_the_check_only_if_it_can_fail(init, makefile, check):
    assert init({"Makefile": makefile.encode("latin-1"), "check/one.sh": ""}).check == check


@pytest.mark.parametrize(
    "script",
    [
        "tsc && jest && echo passed",
        "jest --watchAll=false",
        "jest || (echo failed && exit 1)",
        "jest; status=$?; echo done; exit $status",
        "tape test/*.js | tap-spec",
        "echo 'a; b' && mocha",
    ],
)
def test_a_real_test_script_is_the_check(init, script):
    assert init(package_json(script)).check == "CI=true npm run test"


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"pyproject.toml": PACKAGE, ".venv/lib/test_it.py": "", "node_modules/a/test_it.py": ""},
        {"package.json": '{"scripts": ["test"]}'},
        package_json('echo "Error: no test specified" && exit 1'),
        package_json("echo 'No tests; sorry'"),
        package_json("exit 0"),
        package_json(" "),
        package_json("jest || true"),
        package_json("jest; exit 0"),
        package_json("jest; rm -r out"),
        package_json("jest 2>&1 | tee log"),
        package_json("jest --watch"),
    ],
)
def test_with_no_real_test_command_it_says_so_and_writes_no_check(init, files):
    done = init(files)
    assert done.check is None
    assert "Found no test command" in done.said
    assert 'hmz exec -f backlog -p check="COMMAND" --detach' in done.said


def test_pip_stands_in_for_a_missing_uv(init):
    done = init(PYTEST | {"uv.lock": "", "pyproject.toml": PACKAGE}, "python3")
    assert done.setup == f"{VENV} && {PIP} -e . pytest"


def test_what_is_missing_is_named(init):
    done = init({"go.mod": ""}, programs="kimi")
    assert done.settings.agent is None
    for missing in ("go is not on PATH", "No agent CLI is on PATH", "needs a git repository"):
        assert missing in done.said


def test_the_agent_is_an_installed_cli(init):
    assert init({}, programs="qwen codex").settings.agent == "codex"


def test_the_users_own_agent_is_not_overridden(init):
    Hmz().settings_file.parent.mkdir()
    Hmz().settings_file.write_text('agent = "codex"')
    assert init({}).settings.agent == "codex"


def test_ignored_variable_files_are_copied(init):
    subprocess.run(["git", "init", "-q"], check=True)
    done = init({".gitignore": ".env\n.env.local", ".env": "", ".env.test": ""})
    assert done.settings.worktree.copy == (".env",)


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({".hmz/config.toml": "not even TOML"}, "config.toml already exists"),
        ({".hmz": "a file"}, ".hmz"),
        ({"package.json": "{,}"}, "package.json: Expecting property name"),
        ({"pyproject.toml": "[project"}, "pyproject.toml: Expected ']'"),
        ({"Cargo.toml": "[package]".encode("utf-16")}, "Cargo.toml: this is not UTF-8"),
    ],
)
def test_a_refusal_names_the_file_and_changes_nothing(init, project, files, said):
    done = init(files)
    assert done.status == 2
    assert said in done.said
    assert {file: file.read_bytes() for file in project.rglob("*") if file.is_file()} == {
        project / name: saved(content) for name, content in files.items()
    }
