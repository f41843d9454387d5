"""Faults that a real CLI cannot be made to show on cue, from a driver that is a plugin like any."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from hmz import flows
from hmz.flows import (
    Budget,
    HarnessDropped,
    HarnessKilled,
    HarnessRefused,
    HarnessThrottled,
    InputError,
)
from hmz.plugins import Answer, Conversation, Driver, DriverSpec, Spend, events, hookimpl
from hmz.sdk import Hmz, Settings


@pytest.fixture
def stage(project):
    """`stage.script` is what each prompt meets: an error, a `Spend`, a function, or an answer."""
    stage = SimpleNamespace(script=[], tried=[], events=[])

    class Scripted(Conversation):
        def __init__(self, setup):
            self.setup, self.id = setup, setup.resume or f"talk{len(stage.tried)}"

        async def turn(self, prompt, listener):
            stage.tried.append((self.setup.model, self.id, prompt.text))
            step = stage.script.pop(0)
            if isinstance(step, Exception):
                raise step
            if isinstance(step, Spend):
                listener.spent(step)
            return Answer(await step(listener) if callable(step) else str(step))

        async def aclose(self): ...

    class Scripting(Driver):
        async def open(self, setup, machine):
            return Scripted(setup)

    @hookimpl
    def hmz_drivers():
        common = {"implementation": Scripting, "resumes": True, "sign_in": "run `login`"}
        return [
            DriverSpec(name="one", reports="cost", mixins=[flows.SteeringAgentMixin], **common),
            DriverSpec(name="two", reports="tokens", **common),
            DriverSpec(name="mute", **common),
        ]

    def run(flow, agent="one/a", budget=None, **settings):
        hmz = Hmz(settings=Settings(**{"retry_waits": (0, 0)} | settings))
        hmz.plugins.register(SimpleNamespace(hmz_drivers=hmz_drivers), "scripted")
        return hmz.run(flow, "go", {"agent": agent}, budget=budget, observers=[stage.events.append])

    stage.run = run
    stage.told = lambda kind: [event for event in stage.events if isinstance(event, kind)]
    return stage


@pytest.fixture
def talk(define):
    def talk(turns=1, role=flows.Agent):
        @define(agents={"agent": role})
        async def talking(agent):
            session = await agent.spawn()
            return [await agent.run("go", session=session) for _ in range(turns)]

        return talking

    return talk


async def hang(listener):
    await asyncio.Event().wait()


async def test_passing_faults_are_retried_in_the_same_conversation(stage, talk):
    stage.script = ["first", HarnessKilled("died"), HarnessThrottled("slow down"), "second"]
    assert await stage.run(talk(2)) == ["first", "second"]
    assert {conversation for _, conversation, _ in stage.tried} == {"talk0"}
    assert [event.error for event in stage.told(events.Retrying)] == ["died", "slow down"]


async def test_bad_credentials_are_not_retried_and_say_how_to_sign_in(stage, talk):
    stage.script = [HarnessRefused("bad\nkey.")]
    with pytest.raises(HarnessRefused, match=r"^one/a: bad key. To sign in, run `login`$"):
        await stage.run(talk())


async def test_a_usage_limit_is_slept_out_only_if_the_budget_allows(stage, talk):
    async def now(listener):
        return str(time.time())

    resets_at = time.time() + 0.6
    stage.script = [HarnessThrottled("limit", resets_at=resets_at), now]
    assert float((await stage.run(talk()))[0]) >= resets_at - 0.01
    stage.script = [HarnessThrottled("limit", resets_at=time.time() + 7200)]
    with pytest.raises(HarnessThrottled, match=r"limit resets at .+ a budget\.duration long"):
        await stage.run(talk(), budget=Budget(duration=3600))


async def test_only_a_session_without_history_falls_back_to_another_cli(stage, talk):
    chain = {"one/a": ["two/b", "one/c"]}
    stage.script = [*[HarnessDropped("x")] * 3, "fresh"]
    assert await stage.run(talk(), fallbacks=chain) == ["fresh"]
    stage.script = ["first", HarnessRefused("x"), "kept"]
    assert await stage.run(talk(2), fallbacks=chain) == ["first", "kept"]
    assert [model for model, *_ in stage.tried] == list("aaab" + "aac")
    assert stage.tried[-1][1] == stage.tried[-3][1]


async def test_a_fallback_must_pass_the_roles_checks(stage, talk):
    class Steered(flows.Agent, flows.SteeringAgentMixin): ...

    stage.script = [HarnessRefused("x")]
    with pytest.raises(HarnessRefused):
        await stage.run(talk(role=Steered), fallbacks={"one": ["two"]})
    assert "two does not support" in stage.told(events.Notice)[-1].text


async def test_a_silent_cli_fails_the_turn(stage, talk):
    stage.script = [hang]
    with pytest.raises(HarnessKilled, match="silent"):
        await stage.run(talk(), silence=0.05)


async def test_silence_is_counted_for_each_turn_alone(stage, define):
    async def chatter(listener):
        while not stage.told(events.TurnEnded):
            listener.alive()
            await asyncio.sleep(0)
        return "still here"

    @define
    async def both(agent):
        turns = [agent.run("go", session=await agent.spawn()) for _ in range(2)]
        outcomes = await asyncio.gather(*turns, return_exceptions=True)
        return [outcomes[0], type(outcomes[1])]

    stage.script = [chatter, hang]
    assert await stage.run(both, silence=0.5) == ["still here", HarnessKilled]


async def test_the_engine_steers_for_a_driver_that_cannot(stage, talk):
    async def interrupted(listener):
        steering.append(asyncio.create_task(run.steer(1, "instead", queued=False)))
        await asyncio.Event().wait()

    async def too_late(listener):
        await run.steer(1, "and then")
        return "early"

    steering, stage.script = [], [interrupted, too_late, "last"]
    run = stage.run(talk())
    assert await run == ["last"]
    assert [prompt for *_, prompt in stage.tried] == ["go", "instead", "and then"]


@pytest.mark.parametrize(
    ("agent", "hint"), [("two/unheard-of", r"\[prices.*output_tokens"), ("mute", "duration")]
)
async def test_a_budget_that_could_not_bind_is_refused_before_any_turn(stage, talk, agent, hint):
    run = stage.run(talk(), agent, Budget(cost=1))
    with pytest.raises(InputError, match=hint):
        await run
    assert (run.exit_status, stage.tried, list(Hmz().runs)) == (2, [], [])


async def test_tokens_are_priced_by_the_settings_then_by_the_published_rates(stage, talk):
    counts = {"input_tokens": 1000, "cache_read_tokens": 2000, "output_tokens": 100}
    stage.script = [Spend(model=model, **counts) for model in ("mine", "gpt-5.5", "unheard-of")]
    await stage.run(talk(3), "two", prices={"mine": {"input": 1, "output": 10, "cache_read": 0.5}})
    assert [event.cost for event in stage.told(events.Spent)] == [0.003, pytest.approx(0.009), None]
    assert "unheard-of has no known price" in stage.told(events.Notice)[-1].text


async def test_an_accounts_secret_reaches_no_event_or_record(stage, talk):
    async def leaks(listener):
        listener.tool_called("1", "Bash", {"command": ["x" * 3990 + "hunter2-hunter2"]})
        return "it is hunter2-hunter2"

    stage.script = [leaks]
    run = stage.run(talk(), "one@work", accounts={"work": {"API_KEY": "hunter2-hunter2"}})
    await run
    recorded = Hmz().runs.path(run.id).read_text()
    assert "it is [secret work.API_KEY]" in recorded
    assert "hunter2" not in recorded + repr(stage.events)


async def test_with_no_fence_a_default_role_is_warned_and_a_narrower_one_refused(
    stage, talk, monkeypatch
):
    class Reader(flows.Agent):
        _permission = flows.Permission(local=flows.PermissionKind.READ)

    from hmz_env_local import LocalMachine

    monkeypatch.setattr(
        LocalMachine, "can_fence", property(lambda _: False, lambda *_: None), raising=False
    )
    stage.script = ["a", "b"]
    await stage.run(talk(2), budget=Budget(cost=1))
    assert [event.text for event in stage.told(events.Notice)] == [
        "this machine has no fence: agents can write wherever you can"
    ]
    with pytest.raises(flows.HarnessSandboxed):
        await stage.run(talk(role=Reader))
