import pytest

from hmz.flows import HarnessKilled, PermissionKind, SessionLost
from hmz.sdk import fakes

ACCEPTED = {"done": True, "notes": ""}
REJECTED = {"done": False, "notes": "no tests"}


async def test_one_actor_receives_fresh_read_only_reviewers():
    actor = fakes.FakeAgentDriver(reply=["first report", "second report"])
    reviewer = fakes.FakeAgentDriver(reply=[REJECTED, ACCEPTED])

    assert (
        await fakes.run_fake("rlar", "add {x}", agents={"actor": actor, "reviewer": reviewer})
        is True
    )

    [[first, second]] = (session.prompts for session in actor.sessions)
    assert first == "add {x}"
    assert second.endswith("no tests")
    assert [session.permission.local for session in reviewer.sessions] == [PermissionKind.READ] * 2
    assert "add {x}" in reviewer.prompts[1]
    assert "second report" in reviewer.prompts[1]


async def test_it_gives_up_after_its_rounds():
    actor = fakes.FakeAgentDriver()
    agents = {"actor": actor, "reviewer": REJECTED}
    assert await fakes.run_fake("rlar", "task", agents=agents, params={"rounds": 3}) is False
    assert len(actor.prompts) == 3


async def test_a_run_stopped_in_review_resumes_with_the_review(tmp_path):
    journal = tmp_path / "journal"
    with pytest.raises(HarnessKilled):
        await fakes.run_fake(
            "rlar",
            "task",
            agents={"actor": "my report", "reviewer": HarnessKilled},
            journal=journal,
        )
    actor, reviewer = fakes.FakeAgentDriver(), fakes.FakeAgentDriver(reply=ACCEPTED)
    agents = {"actor": actor, "reviewer": reviewer}
    assert await fakes.run_fake("rlar", "task", agents=agents, journal=journal, resume=True) is True
    assert actor.prompts == []
    assert "my report" in reviewer.prompts[0]


async def test_an_actor_whose_session_is_lost_is_given_the_task_again():
    actor = fakes.FakeAgentDriver(reply=["first", SessionLost("gone"), "second"])
    verdicts = [{"done": False, "notes": "add tests"}, {"done": True, "notes": ""}]
    assert await fakes.run_fake("rlar", "the task", agents={"actor": actor, "reviewer": verdicts})
    (prompt,) = actor.sessions[1].prompts
    assert ("the task" in prompt, "add tests" in prompt) == (True, True)
