import os

import pytest

from hmz.flows import InputError
from hmz.sdk import Hmz, fakes

GREET = """
from hmz.flows import *
class Agents(AgentCollection):
    agent: Agent
class Params(FlowParams):
    word: str
    times: int = 1
@flow(agents=Agents, envs=EnvCollection, params=Params, resumable=True)
async def greet(task, *, agents, envs, params, ctx):
    print(params.word * params.times, agents["agent"].model, ctx.budget.cost)
    assert task != "fail" or ctx.resumed
"""


@pytest.fixture
def write_project(project):
    (project / ".git").mkdir()
    (project / ".hmz/flows").mkdir(parents=True)
    (project / ".hmz/flows/greet.py").write_text(GREET)

    def write_project(text, encoding="utf-8"):
        (file := project / ".hmz/config.toml").write_bytes(text.encode(encoding))
        return file

    return write_project


def test_flags_win_over_the_project_which_wins_over_the_user(hmz, write_project, write_settings):
    write_settings('agent = "fake/mine"\nbudget.cost = 1\nflows.greet.params = {word="u", times=2}')
    assert "uu mine 1.0" in hmz("exec", "-f", "greet", "x")[1]
    file = write_project('agent = "fake/ours"\nbudget.cost = 2\n[flows.greet.params]\nword = "p"')
    out = hmz("exec", "-f", "greet", "x")[1]
    assert "pp ours 2.0" in out
    assert f"from {file} and " in out
    assert "-p word=p" in out
    flags = ("--agents", "fake/flag", "--params", "word=f,budget.cost=3")
    assert "ff flag 3.0" in hmz("exec", "-f", "greet", *flags, "x")[1]


@pytest.mark.parametrize("ref", ["greet", "@local/greet", ".hmz/flows/greet.py"])
def test_a_flows_table_applies_however_the_flow_is_named(hmz, write_project, ref):
    write_project('[flows.greet]\nagents.agent = "fake/m"\nparams.word = "hi"')
    assert "hi m" in hmz("exec", "-f", ref, "x")[1]


def test_a_resumed_run_keeps_the_arguments_it_had(hmz, write_project):
    write_project('agent = "fake"\nflows.greet.params.word = "old"')
    assert hmz("exec", "-f", "greet", "fail")[0] == 1
    write_project('agent = "fake"\nflows.greet.params = {word = "new", times = 2}')
    assert "\nold " in hmz("resume")[1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_file_is_read_as_editors_save_it(write_project, encoding):
    write_project('deny = ["git push"]\r\n[worktree]\r\nsetup = "écho"\r\n', encoding)
    assert (Hmz().settings.deny, Hmz().settings.worktree.setup) == (("git push",), "écho")


def test_it_is_found_from_a_subfolder_but_not_from_another_repository(project, write_project):
    file = write_project("max_turns = 2")
    (project / "a/b").mkdir(parents=True)
    assert Hmz(project / "a/b").project_settings_file == file
    (project / "a/.git").touch()
    assert Hmz(project / "a/b").settings.max_turns is None


def test_the_users_own_file_is_not_taken_for_a_projects(project, write_project, monkeypatch):
    write_project('writable = ["/opt"]')
    monkeypatch.setenv("HMZ_HOME", str(project / ".hmz"))
    assert Hmz().settings.writable == ("/opt",)


@pytest.mark.parametrize(("mine", "theirs"), [(1, 5), (5, 1)])
def test_the_stricter_limit_holds(write_project, write_settings, mine, theirs):
    write_settings(f'deny = ["a"]\nmax_cost = {mine}\nmax_turns = {mine}')
    write_project(f'deny = ["b"]\nmax_cost = {theirs}\nmax_turns = {theirs}')
    settings = Hmz().settings
    assert (settings.deny, settings.max_cost, settings.max_turns) == (("a", "b"), 1, 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('writable = ["~/"]', "writable: only your own"),
        ("flows.greet.params.budget.cost = 1", "a [budget] table"),
        ("fence = false", "fence: only your own"),
        ("silence = 1", "silence: only your own"),
        ('accounts.a.KEY = "x"', "accounts: only your own"),
        ("prices.m = {input = 0, output = 0}", "prices: only your own"),
        ('fallbacks.fake = ["fake@a"]', "fallbacks: only your own"),
        ('plugins.acp.x.command = ["sh"]', "plugins.acp.x: only your own"),
        ('plugins.container.mounts = ["/"]', "plugins.container.mounts: only your own"),
        ('plugins.container.image.mounts = ["/"]', "plugins.container.image: only your own"),
        ('agent = "fake@a"', "agent: a project cannot name an account"),
        ('flows.greet.agents.agent = " fake@a/m"', "agents.agent: a project cannot name an acc"),
        ('flows.greet.envs.workspace = "local/~"', "envs.workspace: a project can only name"),
        ('flows.greet.envs.workspace = "local/../"', "envs.workspace: a project can only name"),
        ('flows.greet.envs.workspace = "local/./out"', "envs.workspace: a project can only name"),
        ('flows.greet.envs.workspace = "ssh@box"', "envs.workspace: a project can only name"),
        ("denny = []", "denny: not a setting: did you mean 'deny'?"),
        ('worktree.setpu = "x"', "worktree.setpu: not a setting: did you mean 'setup'?"),
        ('worktree.copy = ".env"', "worktree.copy: write a list"),
        ('[budget]\ncost = 1\ndeny = ["a"]', "budget.deny is not a budget key"),
        ('[worktree]\ndeny = ["a"]', "worktree.deny: not a setting of this table: move it above"),
        ('deny = "git push"', "deny: write a list"),
        ('deny = ["Bash(git push:*)"]', "write the command alone, as 'git push'"),
        ("max_cost = -1", "max_cost: expected US dollars"),
        ("max_cost = nan", "max_cost: expected US dollars"),
        ("max_turns = 0", "max_turns: Input should be greater"),
        ('agent = "faek"', "did you mean 'fake'"),
        ('agent = "fake"\nflows.greet.params.wrod = 1', "no param 'wrod'"),
        ("agent = ", "Invalid value"),
        pytest.param("#" * 2**21, "over 1 MiB", id="huge"),
    ],
)
def test_a_bad_file_is_refused_by_name(hmz, project, write_project, write_settings, text, message):
    write_settings('accounts.a.KEY = "x"')
    (project / "out").symlink_to(project.parent)
    file = write_project(text)
    status, _, err = hmz("exec", "-f", "greet", "-p", "word=w", "x")
    assert (status, message in err, str(file) in err) == (2, True, True), err
    assert hmz("runs", "list", "--json")[0] == 0


def test_a_project_cannot_take_a_run_out_of_the_users_container(write_project, write_settings):
    write_settings('flows.greet.envs = {workspace = "podman@offline", other = "worktree"}')
    write_project('flows.greet.envs = {workspace = "local", other = "local"}')
    flows = Hmz().flows
    envs = flows.defaults(flows.load("greet"), "greet").envs
    assert envs == {"workspace": "podman@offline", "other": "local"}


def test_a_pipe_in_its_place_is_not_read(project):
    (project / ".hmz").mkdir()
    os.mkfifo(project / ".hmz/config.toml")
    with pytest.raises(InputError, match="not a regular file"):
        _ = Hmz().settings


def test_a_table_that_nearly_names_the_flow_is_pointed_out(hmz, write_project):
    write_project('flows.gret.params.times = 2\nplugins.container.image = "debian"')
    out = hmz("exec", "-f", "greet", "-a", "fake", "-p", "word=w", "x")[1]
    assert "! the settings have [flows.gret], but this flow is 'greet'" in out


async def test_fakes_ignore_the_projects_settings(define, write_project):
    write_project("max_cost = 0\nnot_a_key = 1")

    @define
    async def one_turn(agent):
        return await agent.run("x", session=await agent.spawn())

    assert await fakes.run_fake(one_turn, agents={"agent": "said"}) == "said"
