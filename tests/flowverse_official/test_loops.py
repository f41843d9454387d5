import pytest

from hmz.flows import Budget, CapabilityMissing, HarnessDropped, OutputTokensExceeded, SessionLost
from hmz.sdk import fakes


async def take_turns(flow, turns, agents, **options):
    with pytest.raises(OutputTokensExceeded):
        await fakes.run_fake(
            flow, "task", agents=agents, budget=Budget(output_tokens=turns), **options
        )


def prompts_by_session(agent):
    return [session.prompts for session in agent.sessions]


@pytest.mark.parametrize(
    ("flow", "sessions"),
    [
        ("ralph_loop", [["task"], ["task"], ["task"]]),
        ("stateful_ralph", [["task", "task", "task"]]),
        ("continue_loop", [["task", "continue", "continue"]]),
    ],
)
async def test_a_loop_runs_until_the_budget_is_spent(flow, sessions):
    agent = fakes.FakeAgentDriver()
    await take_turns(flow, 3, {"agent": agent})
    assert prompts_by_session(agent) == sessions


@pytest.mark.parametrize("flow", ["ralph_loop", "stateful_ralph", "continue_loop"])
async def test_a_failed_turn_ends_a_loop(flow):
    with pytest.raises(HarnessDropped, match="gone"):
        await fakes.run_fake(flow, "task", agents={"agent": ["ok", HarnessDropped("gone")]})


async def test_a_ralph_loop_releases_old_sessions():
    agent = fakes.FakeAgentDriver()
    await take_turns("ralph_loop", 50, {"agent": agent})
    assert agent.peak <= 2
    assert agent.live == 0


@pytest.mark.parametrize(
    ("flow", "prompt"), [("stateful_ralph", "task"), ("continue_loop", "continue")]
)
async def test_a_resumed_loop_keeps_its_conversation(flow, prompt, tmp_path):
    before, after = fakes.FakeAgentDriver(), fakes.FakeAgentDriver()
    await take_turns(flow, 1, {"agent": before}, journal=tmp_path / "journal")
    await take_turns(flow, 1, {"agent": after}, journal=tmp_path / "journal", resume=True)
    assert prompts_by_session(after) == [[prompt]]
    assert after.sessions[0].id == before.sessions[0].id


@pytest.mark.parametrize("flow", ["stateful_ralph", "continue_loop"])
async def test_an_unfinished_first_turn_is_given_again(flow, tmp_path):
    before, after = fakes.FakeAgentDriver(reply=[RuntimeError]), fakes.FakeAgentDriver()
    with pytest.raises(RuntimeError):
        await fakes.run_fake(flow, "task", agents={"agent": before}, journal=tmp_path / "journal")
    await take_turns(flow, 1, {"agent": after}, journal=tmp_path / "journal", resume=True)
    assert prompts_by_session(after) == [["task"]]


async def test_the_chasers_alternate_across_a_resume(tmp_path):
    order = []
    chasers = {
        "first_chaser": lambda prompt: order.append("first"),
        "second_chaser": lambda prompt: order.append("second"),
    }
    await take_turns("flame_chase", 3, chasers, journal=tmp_path / "journal")
    await take_turns("flame_chase", 2, chasers, journal=tmp_path / "journal", resume=True)
    assert order == ["first", "second", "first", "second", "first"]


async def test_goal_needs_and_uses_the_goal_command():
    worker = fakes.FakeAgentDriver("dsh")
    await fakes.run_fake("goal", "ship it", agents={"worker": worker})
    assert worker.prompts == ["/goal ship it"]
    with pytest.raises(CapabilityMissing):
        await fakes.run_fake("goal", "ship it", agents={"worker": fakes.FakeAgentDriver("pi")})


@pytest.mark.parametrize("flow", ["stateful_ralph", "continue_loop"])
async def test_a_loop_whose_session_is_lost_starts_a_new_one_with_the_task(flow):
    agent = fakes.FakeAgentDriver(reply=["ok", SessionLost("gone")])
    await take_turns(flow, 3, {"agent": agent})
    assert [prompts[0] for prompts in prompts_by_session(agent)] == ["task", "task"]
