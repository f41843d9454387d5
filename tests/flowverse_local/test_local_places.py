import os
from pathlib import Path

from hmz.sdk import fakes

FLOW = """
from hmz.flows import AgentCollection, EnvCollection, FlowParams, flow

@flow(agents=AgentCollection, envs=EnvCollection, params=FlowParams)
async def goal(task, *, agents, envs, params, ctx):
    return {found_in!r}
"""


def write_flow(folder):
    folder.mkdir(parents=True)
    (folder / "goal.py").write_text(FLOW.format(found_in=str(folder)))
    return str(folder)


async def test_each_nearer_folder_hides_the_ones_behind_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    farthest_first = [
        Path.home() / ".humanize/flows",
        Path.home() / ".hmz/flows",
        Path(os.environ["HMZ_HOME"]) / "flows",
        tmp_path / ".humanize/flows",
        tmp_path / ".hmz/flows",
    ]
    assert await fakes.run_fake("goal", "the official one") is None
    for folder in farthest_first:
        found_in = write_flow(folder)
        assert await fakes.run_fake("goal") == found_in


async def test_a_place_can_be_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project, user = write_flow(tmp_path / ".hmz/flows"), write_flow(Path.home() / ".hmz/flows")

    assert await fakes.run_fake("@user/goal") == user
    assert await fakes.run_fake("@local/goal") == project
