"""Indexes and single-flow repositories, from `hmz verse add` to a run."""

import json
import shutil
import subprocess

import pytest

from hmz.flows import FlowNotFound
from hmz.sdk import Hmz, fakes

pytestmark = pytest.mark.slow

FLOW = """\
from pathlib import Path

from hmz.flows import AgentCollection, EnvCollection, FlowParams, flow, load

{top}

@flow(agents=AgentCollection, envs=EnvCollection, params=FlowParams, resumable=True)
async def main(task, *, agents, envs, params, ctx):
    if Path("broken").exists():
        raise LookupError
    return {result}
"""


def source(result, top=""):
    return FLOW.format(result=result, top=top)


def calling(ref):
    return source("await OTHER(task, agents={}, envs={}, params={})", f"OTHER = load({ref!r})")


class Host:
    """Repositories in a folder that git's `insteadOf` puts in GitHub's place."""

    def __init__(self, sealed):
        self.folder = sealed.home / "host"
        self.index = str(self.folder / "hub/index.git")
        self._variables = dict(sealed.variables)
        rewrite = f"url.file://{self.folder}/.insteadOf"
        sealed.run("git", "config", "--global", rewrite, "https://github.com/", check=True)

    def commit(self, repo, files, script="true"):
        folder = self.folder / f"{repo}.git"
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        script += "; git init -q; git add .; git commit -qm Change; git rev-parse HEAD"
        return subprocess.check_output(
            ["sh", "-ec", script], cwd=folder, env=self._variables, text=True
        ).strip()

    def release(self, name, version, files=None, repo="ann/code", **fields):
        fields = {"name": name, "version": version, "repo": repo, **fields}
        if files:
            fields["commit"] = self.commit(repo, files)
        self.commit("hub/index", {f"flows/{name}/{version}/flow.yaml": json.dumps(fields)})


@pytest.fixture
def host(sealed):
    return Host(sealed)


def test_an_index_is_listed_without_fetching_and_a_broken_manifest_stops_no_other(host, verse):
    host.release("ann/say", "1.0.0", commit="1" * 40, description="Says it.")
    host.release("bad", "1.0.0")
    added = verse("add", "hub", host.index)
    assert "ann/say, bad" in added
    assert "'flows/bad/1.0.0/flow.yaml' in @hub is broken: it has no commit" in added
    assert json.loads(verse("list", "--json"))[0]["flows"] == ["ann/say", "bad"]
    listed = [one for one in Hmz().flows if one.place == "hub"]
    assert [(one.ref, one.version, one.description, bool(one.problem)) for one in listed] == [
        ("@hub/ann/say", "1.0.0", "Says it.", False),
        ("@hub/bad", "", "", True),
    ]


def test_a_flow_runs_at_its_listed_commit_until_the_index_is_updated(host, verse, run, sealed):
    for version in ("1.9.0", "1.10.0"):
        host.release("ann/say", version, {"__init__.py": source(repr(version))}, ref="main")
    verse("add", "hub", host.index)
    host.release("ann/say", "2.0.0", {"__init__.py": source("'2.0.0'")})
    assert [run(ref) for ref in ("ann/say", "@hub/ann/say:main", "ann/say@1.9.0")] == [
        "1.10.0",
        "1.10.0",
        "1.9.0",
    ]
    (sealed.project / "broken").touch()
    with pytest.raises(LookupError):
        run("ann/say")
    (sealed.project / "broken").unlink()
    verse("update")
    assert Hmz().run("@hub/ann/say", "task", resume=True).run() == "1.10.0"
    assert run("ann/say") == "2.0.0"


async def test_dependencies_come_with_a_flow_and_nothing_local_replaces_them(host, verse, sealed):
    for version in ("1.0.0", "2.0.0"):
        host.release("say", version, {"say/__init__.py": source(repr(version))}, subdir="say")
    host.release("top", "1.0.0", {"top.py": calling("say")}, "bo/top", dependencies={"say": "^1"})
    verse("add", "hub", host.index)
    (sealed.project / ".hmz/flows").mkdir(parents=True)
    (sealed.project / ".hmz/flows/say.py").write_text(source("'local'"))
    (sealed.project / ".hmz/flows/mine.py").write_text(calling("top"))
    assert await fakes.run_fake("mine") == "1.0.0"
    shutil.rmtree(host.folder)
    assert [await fakes.run_fake(ref) for ref in ("top", "say")] == ["1.0.0", "local"]


def test_a_flow_in_a_helper_module_has_the_same_dependencies(host, verse, run):
    for version in ("1.0.0", "2.0.0"):
        host.release("say", version, {"__init__.py": source(repr(version))})
    top = source("await step.main(task, agents={}, envs={}, params={})", "from . import step")
    files = {"__init__.py": top, "step.py": calling("say")}
    host.release("top", "1.0.0", files, "bo/top", dependencies={"say": "^1"})
    verse("add", "hub", host.index)
    assert run("top") == "1.0.0"


def test_a_user_cannot_take_the_name_of_a_place(host, verse):
    host.release("official/chat", "1.0.0", commit="1" * 40)
    verse("add", "hub", host.index)
    assert Hmz().flows.path("official/chat") == Hmz().flows.path("@official/chat")
    assert [one.shadowed for one in Hmz().flows if one.place == "hub"] == [True]


def test_a_release_that_cannot_be_had_is_refused_before_it_runs(host, verse, sealed):
    files = {"a/__init__.py": source("1"), "b/__init__.py": source("1"), "docs/notes": ""}
    commit = host.commit("ann/code", files, "ln -s ../docs b/up")
    refused = {
        "gone": ({"commit": "1" * 40}, "gone@1.0.0: cannot fetch .* it has no commit 1111"),
        "needy": ({"dependencies": {"gone": "*"}}, "it has no commit"),
        "climber": ({"subdir": "../a"}, "must be a folder inside the repository"),
        "absent": ({"subdir": "c"}, "its subdir 'c' is no folder"),
        "empty": ({"subdir": "docs"}, "has no flow in 'docs'"),
        "linked": ({"subdir": "b"}, "the symlink 'up' points outside"),
    }
    for name, (fields, _) in refused.items():
        host.release(name, "1.0.0", **{"commit": commit, "subdir": "a"} | fields)
    verse("add", "hub", host.index)
    for name, (_, message) in refused.items():
        refusal = Hmz().run(name, "task")
        with pytest.raises(FlowNotFound, match=message):
            refusal.run()
        assert refusal.exit_status == 2


@pytest.mark.parametrize(
    ("file", "name"),
    [("__init__.py", "solo"), ("review.py", "review"), ("review/__init__.py", "review")],
)
def test_a_repository_of_one_flow_is_added(host, verse, run, file, name):
    fails = "raise SystemExit"
    host.commit("ann/solo", {file: source("'one'"), "setup.py": fails, "tests/__init__.py": fails})
    assert f": {name}\n" in verse("add", "mine", "https://github.com/ann/solo")
    assert [(one.name, one.problem) for one in Hmz().flows if one.place == "mine"] == [(name, None)]
    host.commit("ann/solo", {file: source("'two'")})
    assert run(f"@mine/{name}") == "one"
    verse("update")
    assert run(name) == "two"
    with pytest.raises(FlowNotFound):
        run("@mine/setup")


def test_a_pin_that_the_first_release_stored_still_opens(origin, verse, run):
    pin = Hmz().folders.config / "verses/team.json"
    pin.parent.mkdir(parents=True)
    pin.write_text(f'{{"url": "{origin.url}", "rev": "", "commit": "{origin.first}"}}\n')
    verse("update", "team", "--to", origin.first)
    assert run("@team/say") == "one"
