import pytest

from hmz.flows import HarnessKilled, ParamsError
from hmz.sdk import fakes

PASSED = (0, "", "")


async def until(agent, outcomes, *, params=None, **options):
    here = fakes.FakeEnvDriver(run=lambda command, env: outcomes.pop(0))
    params = {"check": "make test", **(params or {})}
    return await fakes.run_fake(
        "until", "task", agents={"agent": agent}, local=here, params=params, **options
    )


async def test_the_first_round_is_taken_before_any_check():
    agent = fakes.FakeAgentDriver()
    assert await until(agent, [PASSED]) is True
    assert agent.prompts == ["task"]


async def test_each_fresh_round_receives_the_end_of_the_last_failure():
    agent = fakes.FakeAgentDriver()
    long_failure = (1, "START" + "x" * 9000 + "END", "a warning")
    assert await until(agent, [long_failure, (2, "second", ""), PASSED]) is True
    _, [second], [third] = (session.prompts for session in agent.sessions)
    assert second.startswith("task\n")
    assert second.endswith("END\na warning")
    assert "START" not in second
    assert third == "task\n\nThe check `make test` fails with status 2:\n\nsecond"


async def test_it_gives_up_after_its_rounds():
    agent = fakes.FakeAgentDriver()
    assert await until(agent, [(1, "", "")] * 9, params={"rounds": 3}) is False
    assert len(agent.sessions) == 3


@pytest.mark.parametrize(("status", "cause"), [(126, "not executable"), (127, "command not found")])
async def test_a_check_that_cannot_run_gets_one_more_round(status, cause, capsys):
    agent = fakes.FakeAgentDriver()
    assert await until(agent, [(status, "", "")] * 9) is False
    assert len(agent.sessions) == 2
    assert f"`make test` cannot be run: {cause}" in capsys.readouterr().out


async def test_a_check_that_hangs_has_failed():
    agent = fakes.FakeAgentDriver()
    params = {"check": "sleep 3600", "timeout": 0.01, "rounds": 2}
    assert await fakes.run_fake("until", "task", agents={"agent": agent}, params=params) is False
    assert "stopped after 0.01 seconds" in agent.prompts[1]


async def test_a_resumed_run_keeps_its_count_and_the_failure(tmp_path):
    options = {"params": {"rounds": 2}, "journal": tmp_path / "journal"}
    with pytest.raises(HarnessKilled):
        await until(["ok", HarnessKilled], [(1, "boom", "")], **options)
    agent = fakes.FakeAgentDriver()
    assert await until(agent, [(1, "", "")] * 9, resume=True, **options) is False
    [prompt] = agent.prompts
    assert prompt.endswith("boom")


@pytest.mark.parametrize("params", [{}, {"check": " "}, {"check": "true", "rounds": 0}])
async def test_params_that_check_nothing_are_refused(params):
    with pytest.raises(ParamsError):
        await fakes.run_fake("until", "task", params=params)
