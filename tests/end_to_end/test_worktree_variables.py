import sys

import pytest

pytestmark = pytest.mark.real

IN_TWO_WORKTREES = """\
from hmz.flows import *
class Agents(AgentCollection):
    agent: Agent
class Box(LocalEnv, GitWorktreeEnvMixin, FilesEnvMixin): ...
class Envs(EnvCollection):
    box: Box
@flow(agents=Agents, envs=Envs, params=FlowParams)
async def twice(task, *, agents, envs, params, ctx):
    agent, seen = agents["agent"], []
    for name in (b"first", b"second"):
        tree = await envs["box"].derive_worktree()
        await tree.write("src/shop.py", b"print('%s')" % name)
        await agent.run(task, session=await agent.spawn(), env=tree)
        seen += (await tree.read("seen")).decode().split()
    return seen
"""


@pytest.mark.parametrize("name", ["claude", "codex", "kimi", "qwen", "opencode"])
def test_each_session_runs_its_own_worktrees_code(user, sealed, name):
    sealed.require(name)
    (sealed.project / "src").mkdir()
    venv = sealed.home / "venv"
    sealed.run(sys.executable, "-m", "venv", "--without-pip", venv, check=True)
    next(venv.glob("lib/*/site-packages")).joinpath("shop.pth").write_text(f"{sealed.project}/src")
    sealed.export(VIRTUAL_ENV=str(venv), PATH=f"{venv}/bin:{sealed.variables['PATH']}")
    (sealed.home / "twice.py").write_text(IN_TWO_WORKTREES)
    task = "[[bash: $VIRTUAL_ENV/bin/python -Im shop > seen; python -m shop >> seen]] [[say: x]]"
    status, events = user.events("exec", "-f", "~/twice.py", "-a", name, task, timeout=280)
    assert (status, events[-1]["result"]) == (0, ["first"] * 2 + ["second"] * 2)
