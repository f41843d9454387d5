import pytest

FLOW = """\
from hmz.flows import Agent, AgentCollection, EnvCollection, FlowParams, flow, load

class Skilled(Agent):
    _skills = ("own-notes", "{url}#far-notes")

class Agents(AgentCollection):
    agent: Skilled

@flow(agents=Agents, envs=EnvCollection, params=FlowParams)
async def study(task, *, agents, envs, params, ctx):
    word = await load("say")(task, agents={{}}, envs={{}}, params={{}})
    agent = agents["agent"]
    await agent.run(f"[[bash: echo {{word}} > word]]", session=await agent.spawn())
"""


def add_skill(folder, name):
    (folder / "skills" / name).mkdir(parents=True)
    text = f"---\nname: {name}\ndescription: All about {name.upper()}.\n---\nRead on.\n"
    (folder / "skills" / name / "SKILL.md").write_text(text)


@pytest.mark.real("claude")
def test_a_flow_at_a_tag_calls_its_sibling_and_its_skills_reach_the_model(sealed, origin, http):
    sealed.require("claude")
    add_skill(origin.folder / "flows/study", "own-notes")
    (origin.folder / "flows/study/__init__.py").write_text(FLOW.format(url=http.url))
    origin.publish("tagged")
    origin.sh("git tag -am Release v2")
    add_skill(origin.folder, "far-notes")
    origin.publish("later")

    done = sealed.hmz("exec", "-f", f"git+{http.url}@v2#flows/study", "-a", "claude", "task")
    assert done.returncode == 0, done.stderr
    assert (sealed.project / "word").read_text() == "tagged\n"
    request = sealed.model.agent_requests[0]
    assert request.mentions("All about OWN-NOTES.")
    assert request.mentions("All about FAR-NOTES.")
    assert sealed.run("git", "status", "--porcelain").stdout == "?? word\n"
