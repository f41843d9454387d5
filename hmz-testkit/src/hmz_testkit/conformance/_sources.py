"""`SourceSuite`, the conformance tests that every source of flows must pass."""

from collections.abc import Callable
from pathlib import Path

import pytest

from hmz.flows import FlowDefinitionError, FlowNotFound, FlowRefError
from hmz.sdk import Hmz
from hmz_testkit.conformance._running_flow import DEADLINE, skip_undeclared
from hmz_testkit.sealed import Sealed

_Source = str | Callable[[Path], str]

_FLOW = """\
from hmz.flows import Agent, AgentCollection, EnvCollection, FlowParams, flow, load
{imports}

class Skilled(Agent):
    _skills = {skills}

class Agents(AgentCollection):
    agent: Skilled

@flow(agents=Agents, envs=EnvCollection, params=FlowParams)
async def {name}(task, *, agents, envs, params, ctx):
    return {result}
"""
_FILES = {
    "outer/__init__.py": _FLOW.format(
        name="outer",
        imports="from .words import WORD",
        skills=("diving",),
        result="await load('inner')(task + WORD, agents=agents, envs=envs, params={})",
    ),
    "outer/words.py": "WORD = ' é'\n",
    "outer/skills/diving/SKILL.md": "---\nname: diving\ndescription: How to dive.\n---\n",
    "inner.py": _FLOW.format(name="inner", imports="", skills=(), result="task + '!'"),
}


def _publish(source: _Source, sealed: Sealed, files: dict[str, str]) -> str:
    if isinstance(source, str):
        skip_undeclared("a way to publish flows")
    folder = sealed.root / "flowverse"
    for name, text in files.items():
        path = folder / "flows" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    return source(folder)


class SourceSuite:
    """Tests a source of flows.

    Subclass it as `Test...` and define a fixture `source` that returns the ref of its flows, with
    `{}` for a flow's name. If flows can be added to the source, return a function instead: it
    takes a folder that holds `flows/`, publishes those flows, and returns such a ref.
    """

    @pytest.fixture
    def ref(self, sealed: Sealed, source: _Source) -> str:
        """Return the ref of the flows, publishing the sample flows first if that is possible."""
        return source if isinstance(source, str) else _publish(source, sealed, _FILES)

    def test_a_flow_runs_with_its_modules_skills_and_siblings(
        self, sealed: Sealed, source: _Source
    ) -> None:
        ref = _publish(source, sealed, _FILES)
        for name, result in {"outer": "Dive é!", "inner:inner": "Dive!"}.items():
            assert Hmz().run(ref.format(name), "Dive", ["fake"], budget=DEADLINE).run() == result

    def test_a_broken_flow_is_reported_and_spares_the_rest(
        self, sealed: Sealed, source: _Source
    ) -> None:
        ref = _publish(source, sealed, _FILES | {"broken.py": "def (\n"})
        with pytest.raises(FlowDefinitionError, match="broken"):
            Hmz().flows.load(ref.format("broken"))
        assert Hmz().flows.load(ref.format("inner")).name == "inner"

    def test_a_place_lists_flows_that_all_load(self, ref: str) -> None:
        """A source with an `@NAME` ref lists at least one flow, and each of them loads."""
        if not ref.startswith("@"):
            skip_undeclared("a place")
        flows, place = Hmz().flows, ref[1:].partition("/")[0]
        names = [entry.name for entry in flows if entry.place == place]
        assert names, f"@{place} lists no flow"
        for name in names:
            flow = flows.load(ref.format(name))
            assert flow.agent_roles.keys() == flow.expected_agents.__annotations__.keys()
            assert flow.env_roles.keys() == flow.expected_envs.__annotations__.keys()

    def test_what_is_not_there_is_not_found(self, ref: str) -> None:
        with pytest.raises(FlowNotFound, match="absent"):
            Hmz().flows.load(ref.format("absent"))
        with pytest.raises(FlowRefError):
            Hmz().flows.load(ref.format("../absent"))
        if "#" in ref:
            with pytest.raises(FlowNotFound):
                Hmz().flows.load(ref.replace("#", "-absent#").format("inner"))
