"""What flows written for Humanize use."""

import importlib
import json
import math
from datetime import timedelta
from pathlib import Path

import pytest
from pydantic import ValidationError

from hmz import flows
from hmz.flows import (
    AgentCollection,
    Budget,
    EnvBackendKind,
    EnvCollection,
    FlowParams,
    Graceful,
    HarnessKind,
    Permission,
    PermissionKind,
    Usage,
    flow,
)
from hmz.sdk import fakes


def flow_of(function, agent=flows.Agent, env=flows.LocalEnv):
    """Return a resumable flow that awaits `function(agent, env, ctx)`."""

    class Agents(AgentCollection):
        one: agent

    class Envs(EnvCollection):
        box: env

    @flow(agents=Agents, envs=Envs, params=FlowParams, resumable=True)
    async def published(task, *, agents, envs, params, ctx):
        return await function(agents["one"], envs["box"], ctx)

    return published


async def names(agent, env, ctx):
    ctx.state["names"] = [agent.harness, env.backend]
    return agent.harness, env.backend


@pytest.mark.parametrize(
    ("role", "harness"),
    [
        (flows.QwenCodeAgent, "qwen"),
        (flows.OpenCodeAgent, "opencode"),
        (flows.PiAgent, "pi"),
        (flows.OhMyPiAgent, "omp"),
        (flows.DeepSeekHarnessAgent, "dsh"),
        (flows.GrokBuildAgent, "grok"),
        (flows.MiMoCodeAgent, "mimo"),
        (flows.MiniMaxCodeAgent, "mcode"),
        (flows.CursorAgent, "cursor-agent"),
        (flows.AntigravityAgent, "agy"),
    ],
)
async def test_a_one_cli_role_takes_that_cli_and_no_other(role, harness):
    published = flow_of(names, role)
    got = await fakes.run_fake(published, agents={"one": fakes.FakeAgentDriver(harness)})
    assert got[0] is HarnessKind(harness)
    assert got[1] is EnvBackendKind.LOCAL
    with pytest.raises(flows.HarnessMismatch):
        await fakes.run_fake(published, agents={"one": fakes.FakeAgentDriver("claude")})


@pytest.mark.parametrize("name", ["copilot", "gemini"])
def test_the_enum_has_the_clis_that_no_role_class_names(name):
    assert HarnessKind(name).name == name.upper()


@pytest.mark.parametrize(("harness", "backend"), [("cursor-agent", "ssh"), ("walrus", "floe")])
async def test_any_name_is_a_string_with_a_value(harness, backend):
    got = await fakes.run_fake(
        flow_of(names, env=flows.Env),
        agents={"one": fakes.FakeAgentDriver(harness, capabilities=())},
        envs={"box": fakes.FakeEnvDriver(backend=backend)},
    )
    plain = (harness, backend)
    assert (repr(got), json.dumps(got), set(got)) == (repr(plain), json.dumps(plain), set(plain))
    assert [(type(one.value), one.value, f"{one}") for one in got] == [(str, n, n) for n in plain]


@pytest.mark.parametrize(
    "mixins", [(flows.RewindableEnvMixin,), (flows.GitEnvMixin, flows.RewindableEnvMixin)]
)
async def test_a_rewindable_role_rewinds(mixins):
    async def undo(agent, env, ctx):
        ref = await env.snapshot()
        await env.write("a", b"changed")
        await env.rewind(ref)
        return await env.read("a")

    published = flow_of(undo, env=type("Box", (flows.LocalEnv, flows.FilesEnvMixin, *mixins), {}))
    assert published.env_roles["box"].mixins == {flows.FilesEnvMixin, flows.GitEnvMixin}
    assert await fakes.run_fake(published, local=fakes.FakeEnvDriver({"a": "first"})) == b"first"


@pytest.mark.parametrize(
    "value",
    [
        Budget(cost=1.5, duration=timedelta(minutes=2), graceful=Graceful(cost=False)),
        Budget(output_tokens=100, graceful=False),
        Budget(cost=math.inf, duration=math.inf),
        Graceful(duration=False),
        Usage(duration=timedelta(seconds=1.5), cost=0.25, output_tokens=7),
    ],
    ids=repr,
)
def test_a_value_is_read_back_from_its_dump(value):
    dumps = (value, value.model_dump(), json.loads(value.model_dump_json()))
    assert [type(value).model_validate(dump) for dump in dumps] == [value] * 3
    assert type(value).model_validate_json(value.model_dump_json()) == value


def test_a_budget_answers_as_a_pydantic_model():
    budget = Budget(cost=2, graceful=False)
    assert budget.model_dump(exclude_none=True) == {"cost": 2, "graceful": False}
    assert budget.model_copy(update={"cost": 1}) == Budget(cost=1, graceful=False)
    assert budget.graces == Graceful(duration=False, cost=False, output_tokens=False)
    with pytest.raises(ValidationError, match="zero or more"):
        Budget.model_validate({"cost": -1})


def test_a_permission_takes_names():
    assert PermissionKind("read") is PermissionKind(1) is PermissionKind.READ
    assert str(Permission(local="read", online="none")) == (
        "local=READ user=READ system=READ online=NONE"
    )
    with pytest.raises(ValueError, match="not 'write'"):
        Permission(local="write")


async def test_a_subagent_hooks_answer_changes_nothing():
    async def start(params):
        return flows.SubagentStartHookResult(context="more")

    async def stop(params):
        return flows.SubagentStopHookResult(block=True, reason="go on")

    async def work(agent, env, ctx):
        agent.on_subagent_start(start)
        agent.on_subagent_stop(stop)
        return await agent.run("go", session=await agent.spawn())

    async def reply(prompt, *, output_schema, session):
        await session.subagent("helper")
        return prompt

    assert await fakes.run_fake(flow_of(work, flows.CursorAgent), agents={"one": reply}) == "go"


async def test_the_fakes_report_usage_clones_and_scratches():
    class Box(flows.LocalEnv, flows.TemporaryClonedDirEnvMixin, flows.ScratchDirEnvMixin): ...

    driver, here = fakes.FakeAgentDriver(cost=0.25, output_tokens=3), fakes.FakeEnvDriver()

    async def work(agent, env, ctx):
        session = await agent.spawn()
        for id in ("a/1", "b"):
            await agent.run("go", session=session, env=await env.derive_temp_clone(id))
        await env.derive_scratch("notes")
        await env.destroy_temp_clone("b")
        return here.clones, here.scratches

    got = await fakes.run_fake(flow_of(work, env=Box), agents={"one": driver}, local=here)
    assert got == (["a/1"], ["notes"])
    assert (here.clones, here.scratches) == ([], [])
    assert driver.sessions[0].usage == Usage(cost=0.5, output_tokens=6)


async def test_resuming_with_no_journal_yet_starts_afresh(tmp_path):
    async def count(agent, env, ctx):
        ctx.state["runs"] = ctx.state.get("runs", 0) + 1
        return ctx.state["runs"], ctx.resumed

    counting = flow_of(count)
    (tmp_path / "empty").touch()
    journals = (None, tmp_path / "empty", tmp_path / "new", tmp_path / "new")
    got = [await fakes.run_fake(counting, journal=one, resume=True) for one in journals]
    assert got == [(1, False), (1, False), (1, False), (2, True)]


@pytest.mark.parametrize("module", ["hmz.runtime", "hmz.runtime.anything.below"])
def test_a_private_module_of_humanize_says_what_to_use(module):
    with pytest.raises(ImportError, match=r"from hmz\.sdk\.fakes"):
        importlib.import_module(module)


def test_the_names_for_annotations_can_be_evaluated():
    assert flows.SequenceNotStr[str] == list[str] | tuple[str, ...]
    assert (flows.FlowFn | None).__args__ == (flows.FlowFn, type(None))


@pytest.mark.slow
async def test_fake_agents_work_in_a_real_folder(sealed, tmp_path):
    class Box(flows.LocalEnv, flows.BashEnvMixin, flows.RewindableEnvMixin): ...

    async def work(agent, env, ctx):
        await env.exec("git init -q; git commit -q --allow-empty -m Start", check=True)
        ref = await env.snapshot()
        await agent.run("written", session=await agent.spawn())
        seen = await env.exec("tr a-z A-Z < note")
        await env.rewind(ref)
        return seen[1], str(env.workdir)

    def reply(prompt, *, output_schema, session):
        Path(session.workdir, "note").write_text(prompt)
        return "ok"

    (folder := tmp_path / "real").mkdir()
    published = flow_of(work, env=Box)
    got = await fakes.run_fake(published, agents={"one": reply}, local=folder)
    assert got == ("WRITTEN", str(folder))
    assert not (folder / "note").exists()
    with pytest.raises(flows.EnvError, match="absent"):
        await fakes.run_fake(published, local=folder / "absent")
