import http.client
import json
import time

import pytest

from hmz_testkit.model import ScriptedModel

PATHS = ["/v1/messages", "/v1/responses", "/v1/chat/completions"]


@pytest.fixture
def model():
    with ScriptedModel() as model:
        yield model


def post(model, *messages, path="/v1/messages", tools=("Bash",), **fields):
    history = [
        {"role": "user", "content": one} if isinstance(one, str) else one for one in messages
    ]
    body = {"messages": history, "tools": [{"name": name} for name in tools], **fields}
    connection = http.client.HTTPConnection(model.url.removeprefix("http://"), timeout=60)
    try:
        connection.request("POST", path, json.dumps(body))
        response = connection.getresponse()
        response.text = response.read().decode()
    finally:
        connection.close()
    return response


def block(response):
    return json.loads(response.text)["content"][0]


def test_tool_results_move_the_script_on(model):
    script = '[[bash: test [ a ]]] [[tool: Read {"path": "f"}]] [[say: done]]'
    result = {"role": "user", "content": [{"type": "tool_result", "content": "seen"}]}

    assert block(post(model, script))["input"]["command"] == "test [ a ]"
    assert block(post(model, script, result))["input"] == {"path": "f"}
    assert block(post(model, script, result, result))["text"] == "done"
    assert [request.mentions("seen") for request in model.requests] == [False, True, True]


def test_a_later_prompt_without_a_script_gets_the_default(model):
    history = ["[[say: first]]", {"role": "assistant", "content": "first"}, "go on"]
    assert block(post(model, *history))["text"] == "ok"
    model.default_script = "[[say: default]]"
    assert block(post(model, *history))["text"] == "default"
    model.default_script = lambda request: f"[[say: {request.prompts[-1]}]]"
    assert block(post(model, *history))["text"] == "go on"


def test_a_request_without_tools_is_never_scripted(model):
    model.default_script = "[[say: default]]"
    assert block(post(model, "[[say: scripted]]", tools=()))["text"] == "ok"
    assert (len(model.requests), model.agent_requests) == (1, [])


def test_each_api_format_counts_tokens_its_own_way(model):
    script = "[[input: 90]] [[cached: 60]] [[cache_write: 20]] [[tokens: 7]] [[reasoning: 5]]"
    anthropic, responses, chat = (
        json.loads(post(model, script, path=path).text)["usage"] for path in PATHS
    )
    assert anthropic == {
        "input_tokens": 10,
        "cache_read_input_tokens": 60,
        "cache_creation_input_tokens": 20,
        "output_tokens": 7,
    }
    assert (responses["input_tokens"], responses["output_tokens"]) == (90, 7)
    assert responses["input_tokens_details"]["cached_tokens"] == 60
    assert responses["output_tokens_details"]["reasoning_tokens"] == 5
    assert (chat["prompt_tokens"], chat["completion_tokens"]) == (90, 7)
    assert chat["prompt_tokens_details"]["cached_tokens"] == 60
    assert chat["completion_tokens_details"]["reasoning_tokens"] == 5


def test_a_reply_can_be_very_large(model):
    assert block(post(model, "[[repeat: 1000000]] [[say: é!]]"))["text"] == "é!" * 1_000_000


def test_failures_stop_after_their_count(model):
    assert [post(model, "[[fail: 503 2]]").status for _ in range(3)] == [503, 503, 200]
    assert [post(model, "[[fail: 401]]").status for _ in range(3)] == [401, 401, 401]


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("path", PATHS)
def test_a_dropped_reply_breaks_off_midway(model, path, stream):
    with pytest.raises(http.client.IncompleteRead) as cut:
        post(model, "[[drop: 1]] [[say: whole]]", path=path, stream=stream)
    assert cut.value.partial
    assert "whole" in post(model, "[[drop: 1]] [[say: whole]]", path=path, stream=stream).text


def test_a_usage_limit_says_when_it_resets_and_then_does(model, monkeypatch):
    before = time.time()
    limited = post(model, "[[limit: 3600]]")
    reset = json.loads(limited.text)["error"]["resets_at"]
    assert limited.status == 429
    assert before + 3600 <= reset <= time.time() + 3601
    assert limited.headers["anthropic-ratelimit-unified-reset"] == str(reset)

    monkeypatch.setattr(time, "time", lambda: reset)
    assert post(model, "[[limit: 3600]]").status == 200


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("[[tokens: many]]", "[[tokens: many]]"),
        ("[[tool: Read {oops}]]", "[[tool: Read {oops}]]"),
        ("[[cached: 101]]", "[[input: 100]]"),
        ("[[reasoning: 11]]", "[[tokens: 10]]"),
    ],
)
def test_a_bad_script_is_refused_with_its_cause(model, script, cause):
    response = post(model, script)
    assert response.status == 400
    assert cause in response.text


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("path", "reason"), list(zip(PATHS, ["max_tokens", "max_output_tokens", "length"], strict=True))
)
def test_a_truncated_reply_ends_at_the_output_limit(model, path, reason, stream):
    assert f'"{reason}"' in post(model, "[[truncate]]", path=path, stream=stream).text
    assert f'"{reason}"' not in post(model, "[[say: ok]]", path=path, stream=stream).text


@pytest.mark.parametrize(
    ("path", "stream", "status", "error"),
    [
        ("/v1/messages", True, 400, "prompt is too long"),
        ("/v1/responses", True, 200, "response.failed"),
        ("/v1/responses", False, 400, "context_length_exceeded"),
        ("/v1/chat/completions", True, 400, "context_length_exceeded"),
    ],
)
def test_a_full_context_is_reported_for_its_count(model, path, stream, status, error):
    full, later = (post(model, "[[overflow: 1]]", path=path, stream=stream) for _ in range(2))
    assert (full.status, later.status, model.output_tokens) == (status, 200, 10)
    assert error in full.text
    assert error not in later.text
