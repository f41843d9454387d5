import pytest

ROLE_FLOW = """\
from hmz.flows import *
class Reader(Agent):
    _permission = Permission(local=PermissionKind.READ)
    _writable = ("notes", "~/shared")
class Agents(AgentCollection):
    agent: Reader
@flow(agents=Agents, envs=EnvCollection, params=FlowParams)
async def reader(task, *, agents, envs, params, ctx):
    await agents["agent"].run(task, session=await agents["agent"].spawn())
"""


@pytest.mark.real
@pytest.mark.parametrize("cli", ["claude", "codex", "copilot", "kimi", "qwen", "opencode"])
def test_a_denied_command_does_not_run_and_is_marked_refused(user, cli):
    user.sealed.require(cli)
    user.write_flow("await turn()")
    task = "[[bash: cd . && touch denied]] [[bash: mkdir allowed]] [[say: x]]"
    status, events = user.events("exec", "-f", "mine", "-a", cli, "--deny", "touch", task)
    made = {path.name for path in user.sealed.project.iterdir()} & {"denied", "allowed"}
    tools = [(one["failed"], one["refused"]) for one in events if one["type"] == "tool_finished"]
    assert (status, made, tools) == (0, {"allowed"}, [(True, True), (False, False)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "written"),
    [((), set()), (("--writable", "~/a"), {"a"}), (("--no-fence",), {"a", "b"})],
)
def test_flags_open_the_home_folder(user, flags, written):
    home = user.sealed.home
    for name in "ab":
        (home / name).mkdir()
    task = "[[bash: touch ~/a/made]] [[bash: touch ~/b/made]]"
    assert user.events("exec", "-f", "chat", "-a", "fake", *flags, task)[0] == 0
    assert {path.parent.name for path in home.glob("?/made")} == written


@pytest.mark.slow
def test_a_read_only_role_writes_only_its_own_paths_and_needs_the_fence(user):
    home, project = user.sealed.home, user.sealed.project
    (project / "reader.py").write_text(ROLE_FLOW)
    arguments = ("exec", "-f", "reader.py", "-a", "fake", "[[bash: touch a notes/a ~/shared/a]]")
    refused = user.sealed.hmz(*arguments, "--no-fence")
    assert (refused.returncode, "but the fence is off" in refused.stderr) == (2, True)
    assert user.events(*arguments)[0] == 0
    made = [(folder / "a").exists() for folder in (project, project / "notes", home / "shared")]
    assert made == [False, True, True]
