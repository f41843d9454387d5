"""Starting and controlling real detached runs over HTTP."""

import re

import pytest

from hmz.plugins import events
from hmz.sdk import Hmz

pytestmark = pytest.mark.slow


def has_ended(run):
    return run.status != "running"


def test_a_waiting_run_is_listed_first_and_the_first_answer_counts(web, detach):
    waiting = detach("[[say: ready]]")
    newer = detach("greet")
    web.wait_for(waiting, lambda run: run.questions)
    assert re.findall(r"/runs/([\w-]+)", web.get("/").text) == [waiting, newer]

    assert web.post(f"/runs/{waiting}/answer", question=7, text="no").status_code == 400
    assert web.post(f"/runs/{waiting}/answer", question=1, text="yes").status_code == 200
    assert web.post(f"/runs/{waiting}/answer", question=1, text="no").status_code == 400
    assert web.wait_for(waiting, has_ended).result == "yes"
    assert "waiting" not in web.get("/").text


def test_the_form_offers_a_cli_that_only_a_container_may_have(web, sealed, detach):
    sealed.export(PATH=str(sealed.root))
    assert 'value="claude"' not in web.get("/new/setup?flow=asking").text
    (sealed.project / ".hmz/config.toml").write_text('flows.asking.envs.workspace = "podman"')
    web.stop()
    web.hmz = Hmz(sealed.project)
    web.start()
    assert 'value="claude"' in web.get("/new/setup?flow=asking").text


def test_a_run_starts_from_the_form_or_is_refused_with_the_reason(web, detach):
    form = {"task": "greet", "agent.agent": "fake", "budget.cost": "3"}
    form |= {"field.greeting": "a, times=9", "field.times": "2"}
    for change, reason in (
        ({"budget.cost": "lots"}, "budget.cost must be US dollars"),
        ({"field.times": "1.5"}, "times"),
        ({"agent.agent": "walrus"}, "walrus"),
    ):
        refused = web.post("/new/setup?flow=asking", **form | change)
        assert (refused.status_code, reason in refused.text) == (400, True), refused.text
    assert web.hmz.runs.ids() == []

    started = web.post("/new/setup?flow=asking", **form).json()
    run = web.wait_for("last", has_ended)
    assert run.result == "a, times=9" * 2
    assert run.id in started["location"]
    assert "$6.00" in started["message"]


def test_a_second_stop_lets_the_run_clean_up(web, detach, sealed, wait_until):
    run = detach("tidy", "-p", "budget.cost=1")
    for attempt in ("first", "resumed"):
        if attempt == "resumed":
            assert web.post(f"/runs/{run}/resume", **{"budget.cost": "1"}).status_code == 200
        web.wait_for(run, lambda run: run.questions)
        if attempt == "first":
            assert web.post(f"/runs/{run}/stop").json()["message"] == "Asked the run to stop."
        else:
            Hmz().runs.stop(run)
        wait_until((sealed.project / "tidying").exists)
        assert "is cleaning up" in web.post(f"/runs/{run}/stop").json()["message"]
        (sealed.project / "tidying").unlink()
        assert web.wait_for(run, has_ended).status == "stopped"
        (sealed.project / "tidied").unlink()


def test_a_stopped_run_resumes_with_the_limits_of_the_form(web, detach):
    run = detach("ask", "-p", "budget.cost=1,budget.duration=1h")
    assert "no agent is working" in web.post(f"/runs/{run}/steer", text="hello").text
    assert web.post(f"/runs/{run}/stop").status_code == 200
    assert web.wait_for(run, has_ended).status == "stopped"

    resumed = web.post(f"/runs/{run}/resume", **{"budget.cost": "5", "max_cost": "7"})
    assert resumed.status_code == 200, resumed.text
    web.wait_for(run, lambda run: run.questions)
    _, started = next(web.hmz.runs.numbered(run, events.RunStarted, newest_first=True))
    assert (started.budget["cost"], started.options["max_cost"]) == (5, 7)
    assert "duration" not in started.budget
