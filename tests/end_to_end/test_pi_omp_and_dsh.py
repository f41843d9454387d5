"""Whole runs on the CLIs that hmz-driver-pi and hmz-driver-dsh drive."""

import json

import pytest

from hmz.sdk import Hmz
from hmz_testkit.conformance import tool
from hmz_testkit.probe import probe

pytestmark = pytest.mark.real
every_cli = pytest.mark.parametrize("cli", ["pi", "omp", "dsh"])

DELEGATE = {
    "omp": tool("task", context="None.", tasks=[{"agent": "task", "name": "Help", "task": "Go."}]),
    "dsh": tool("subagent", description="help", prompt="Go."),
}


def of_type(events, kind):
    return [event for event in events if event["type"] == kind]


@pytest.mark.parametrize("cli", DELEGATE)
def test_a_denied_command_does_not_run_in_a_subagent(user, cli):
    sealed = user.sealed
    sealed.require(cli)
    user.write_flow("await turn()")
    script = "[[bash: touch denied]] [[bash: mkdir allowed]]"
    sealed.model.default_script = lambda request: "" if request.mentions("[[say: x]]") else script

    task = f"{DELEGATE[cli]} [[say: x]]"
    status, _ = user.events("exec", "-f", "mine", "-a", cli, "--deny", "touch", task)

    made = {path.name for path in sealed.project.iterdir()} & {"denied", "allowed"}
    assert (status, made) == (0, {"allowed"})


@pytest.mark.parametrize(
    ("cli", "model", "error"),
    [
        ("pi", "walrus", "ModelUnavailable"),
        ("omp", "walrus", "ModelUnavailable"),
        ("dsh", "nobody/walrus", "ModelUnavailable"),
        ("pi", "deepseek/deepseek-v4-pro", "HarnessRefused"),
        ("dsh", "deepseek-v4-pro", "HarnessRefused"),
    ],
)
def test_an_unknown_model_and_a_missing_key_are_typed(user, cli, model, error):
    user.sealed.require(cli)
    user.sealed.unset("DEEPSEEK_API_KEY")
    user.write_flow(f"try: await turn()\nexcept {error}: return 'typed'")
    _, events = user.events("exec", "-f", "mine", "-a", f"{cli}/{model}", "Hello.")
    [ended] = of_type(events, "run_ended")
    assert ended["result"] == "typed", ended["error"]
    assert not user.sealed.model.agent_requests


@pytest.mark.real("omp")
def test_an_answer_over_omps_frame_size_arrives_whole(user):
    user.sealed.require("omp")
    user.write_flow("return len(await turn('[[say: ' + ' '.join(map(str, range(200_000))) + ']]'))")
    _, events = user.events("exec", "-f", "mine", "-a", "omp", "Hello.")
    assert of_type(events, "run_ended")[0]["result"] == len(" ".join(map(str, range(200_000))))


@pytest.mark.real("dsh")
def test_dsh_prices_its_default_model_and_starts_no_goal_of_its_own(user):
    user.sealed.require("dsh")
    user.write_flow("await turn()")
    options = ("-a", "dsh", "-p", "budget.cost=1")
    task = tool("create_goal", objective="Fly.")
    status, events = user.events("exec", "-f", "mine", *options, task)
    [call] = of_type(events, "tool_finished")
    assert (status, "Only the flow can start a goal" in call["output"]) == (0, True)
    assert of_type(events, "run_ended")[0]["usage"]["cost"] > 0


@pytest.mark.real("pi")
def test_pis_own_price_is_used(user):
    user.sealed.require("pi")
    models = user.sealed.home / ".pi/agent/models.json"
    cost = json.dumps({"input": 1e4, "output": 1e5, "cacheRead": 0, "cacheWrite": 0})
    models.write_text(models.read_text().replace('"reasoning"', f'"cost": {cost}, "reasoning"'))
    user.write_flow("await turn()")
    _, events = user.events("exec", "-f", "mine", "-a", "pi", "[[input: 100]] [[tokens: 7]]")
    assert of_type(events, "run_ended")[0]["usage"]["cost"] == pytest.approx(1.7)


@every_cli
def test_the_probe_passes(sealed, cli):
    sealed.require(cli)
    [result] = probe(Hmz().plugins.drivers[cli])
    assert result.status == "passed", result.detail


@pytest.mark.real("dsh")
def test_the_doctor_reads_dshs_version_with_no_dsh_home(sealed):
    sealed.require("dsh")
    assert "✓ dsh: 0.2.1 at" in sealed.hmz("doctor").stdout
