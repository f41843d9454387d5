"""Labels, artifacts and `exec(check=True)`."""

import pickle

import pytest

from hmz.flows import BashEnvMixin, EnvCommandFailed, LocalEnv, StateNotSerializable
from hmz.plugins import events
from hmz.sdk.fakes import FakeEnvDriver, run_fake


class Shell(LocalEnv, BashEnvMixin): ...


def of_type(seen, kind):
    return [event for event in seen if isinstance(event, kind)]


async def test_a_label_names_a_call_and_a_session_that_is_stored_or_forked(define, tmp_path):
    @define(resumable=True)
    async def inner(agent, ctx):
        session = ctx.state["session"] = ctx.state.get("session") or await agent.spawn(label="a")
        await agent.run("go", session=session)
        await agent.run("go", session=await agent.fork(session))

    @define
    async def outer(agent):
        await inner("", agents={"agent": agent}, envs={}, params={}, label="fix the parser")

    for resume in (False, True):
        seen = []
        await run_fake(outer, journal=tmp_path / "run", resume=resume, observers=[seen.append])
        assert [one.label for one in of_type(seen, events.CallStarted)] == ["", "fix the parser"]
        assert [one.label for one in of_type(seen, events.SessionOpened)] == ["a", "a"]


async def test_a_label_tells_equal_calls_apart_on_resume(define, tmp_path):
    @define(agents={}, resumable=True)
    async def count(ctx):
        ctx.state["n"] = ctx.state.get("n", 0) + 1
        return ctx.state["n"]

    @define(agents={})
    async def outer(task):
        return [await count("", agents={}, envs={}, params={}, label=one) for one in labels]

    labels = ["a", ""]
    assert await run_fake(outer, journal=tmp_path / "run") == [1, 1]
    labels = ["b", "", "a"]
    assert await run_fake(outer, journal=tmp_path / "run", resume=True) == [1, 2, 2]


async def test_a_label_that_is_not_text_is_refused(define):
    @define
    async def spawns(agent):
        await agent.spawn(label=3)

    with pytest.raises(TypeError, match="a label is text, not int"):
        await run_fake(spawns)


async def test_artifacts_are_recorded_as_they_are_set_and_outlive_a_resumption(define, tmp_path):
    @define(agents={}, resumable=True)
    async def collects(ctx):
        if ctx.resumed:
            return ctx.artifact("score", 2)
        rows = [1]
        for name, value in (("rows", rows), ("rows", rows), ("score", 1)):
            ctx.artifact(name, value)
        rows.append("a later change")
        raise LookupError

    seen = []
    with pytest.raises(LookupError):
        await run_fake(collects, journal=tmp_path / "run", observers=[seen.append])
    assert [one.name for one in of_type(seen, events.ArtifactSet)] == ["rows", "score"]
    assert seen[-1].artifacts == {"rows": [1], "score": 1}
    await run_fake(collects, journal=tmp_path / "run", resume=True, observers=[seen.append])
    assert seen[-1].artifacts == {"rows": [1], "score": 2}


@pytest.mark.parametrize(
    ("name", "value", "error", "cause"),
    [
        ("x", {1}, StateNotSerializable, "the artifact 'x' cannot be saved"),
        ("x", float("nan"), StateNotSerializable, "the artifact 'x' cannot be saved"),
        ("work", [], ValueError, "rename yours"),
        (1, [], TypeError, "name is text"),
    ],
)
async def test_a_bad_artifact_is_refused(define, name, value, error, cause):
    @define(agents={})
    async def sets(ctx):
        ctx.artifact(name, value)

    with pytest.raises(error, match=cause):
        await run_fake(sets)


async def test_check_raises_only_for_a_command_that_failed(define):
    @define(agents={}, envs={"workspace": Shell})
    async def checks(workspace):
        assert await workspace.exec("true", check=True) == (0, "", "")
        assert (await workspace.exec(["make", "a b"]))[0] == 2
        await workspace.exec(["make", "a b"], check=True)

    local = FakeEnvDriver(
        run=lambda argv, _: (2, "out", "no rule\n") if "make" in argv else (0, "", "")
    )
    with pytest.raises(
        EnvCommandFailed, match=r"^`make 'a b'` exited with status 2: no rule$"
    ) as raised:
        await run_fake(checks, local=local)
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.status, error.stdout, error.stderr) == (2, "out", "no rule\n")
