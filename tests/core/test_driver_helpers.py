import asyncio
import json
import logging
import sys
from types import SimpleNamespace
from typing import Any
from unittest.mock import Mock

import anyio
import pytest
from pydantic import BaseModel, Field

from hmz.flows import (
    HarnessDropped,
    HarnessKilled,
    HarnessMissing,
    HarnessRefused,
    HarnessThrottled,
    HarnessUnrecoverable,
    ModelUnavailable,
)
from hmz.plugins import (
    Cost,
    JsonLines,
    JsonRpc,
    RunningTotals,
    ServerPool,
    SharedServer,
    Spend,
    TokenCount,
    TurnStatus,
    UnreadableMessage,
    UsageReporter,
    Waiter,
    WireMessage,
    failure_for_plan,
    failure_for_status,
    failure_to_start,
    inline_root_ref,
    no_proxy_for_loopback,
    one_line,
    reduce_schema,
    strict_schema,
    suppress_and_log,
)


class Server:
    def __init__(self):
        self.failure, self.is_retired, self.closings = None, False, 0
        self.started = asyncio.Event()
        self.started.set()

    async def ready(self):
        await self.started.wait()
        if self.failure:
            raise self.failure

    async def should_retire(self):
        return self.is_retired

    async def aclose(self):
        self.closings += 1


@pytest.fixture
def pool():
    return ServerPool(SimpleNamespace(spawn=asyncio.create_task), most_idle=2)


async def visit(pool, key):
    server = await pool.take(key, Server)
    pool.give_back(server)
    return server


async def test_a_retired_server_serves_its_sessions_and_gets_no_more(pool):
    old = await pool.take("a", Server)
    assert await visit(pool, "a") is old
    old.is_retired = True
    new = await pool.take("a", Server)
    assert list(pool) == [old, new]
    pool.give_back(old)
    assert list(pool) == [new]
    await pool.aclose()
    pool.give_back(new)
    assert (old.closings, new.closings, list(pool)) == (1, 1, [])


async def test_the_latest_idle_server_is_kept_with_the_most_visited(pool):
    servers = {key: await visit(pool, key) for key in "aaabbcd"}
    assert list(pool) == [servers["a"], servers["d"]]


async def test_a_server_that_failed_or_was_not_waited_for_is_not_left_in_use(pool):
    failed, slow = Server(), Server()
    failed.failure = HarnessMissing("no")
    with pytest.raises(HarnessMissing):
        await pool.take("a", lambda: failed)
    slow.started.clear()
    waiting = asyncio.create_task(pool.take("a", lambda: slow))
    await asyncio.sleep(0)
    waiting.cancel()
    await asyncio.wait([waiting])
    slow.is_retired = True
    await visit(pool, "a")
    await asyncio.sleep(0)
    assert (failed.closings, slow.closings) == (1, 1)


@pytest.mark.parametrize(
    ("status", "kind"),
    [(0, HarnessMissing), (1, HarnessMissing), (-9, HarnessKilled), (137, HarnessKilled)],
)
async def test_an_early_exit_is_retried_only_after_a_signal(status, kind):
    process = SimpleNamespace(wait=lambda: asyncio.sleep(0, status))
    assert type(await failure_to_start(process, HarnessKilled("it ended"))) is kind


def test_error_text_loses_its_lines_colours_and_credentials():
    text = "\x1b[31mcannot reach\n  https://me:secret@proxy/v1\x1b[0m"
    assert one_line(text) == "cannot reach https://proxy/v1"


@pytest.mark.parametrize("bases", [(), (SharedServer,)])
@pytest.mark.parametrize("name", ["should_retire", "is_worn_out"])
async def test_a_server_may_define_either_name_for_retiring(pool, bases, name):
    async def nothing(self):
        pass

    async def check(self):
        return self.is_old

    members = {"failure": None, "is_old": False, "ready": nothing, "aclose": nothing, name: check}
    kind = type("ThirdPartyServer", bases, members)
    first = await pool.take("a", kind)
    assert await pool.take("a", kind) is first
    first.is_old = True
    assert await pool.take("a", kind) is not first


@pytest.mark.parametrize(
    ("status", "kind"),
    [
        (None, HarnessDropped),
        (400, HarnessUnrecoverable),
        (401, HarnessRefused),
        (429, HarnessThrottled),
        (503, HarnessDropped),
    ],
)
def test_an_http_status_chooses_the_error(status, kind):
    assert type(failure_for_status(status, "no")) is kind


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("403 You've reached your weekly (7-day) usage limit.", HarnessThrottled),
        ("The usage limit has been reached", HarnessThrottled),
        ("401 Your current subscription does not have access to k3.", ModelUnavailable),
        ("401 The API Key appears to be invalid", type(None)),
    ],
)
def test_a_plans_limits_are_known_by_their_words(message, kind):
    assert type(failure_for_plan(message)) is kind


@pytest.mark.parametrize(
    ("exempt", "expected"),
    [("", "127.0.0.1,localhost,::1"), (".corp", ".corp,127.0.0.1,localhost,::1"), ("*", "*")],
)
def test_loopback_joins_the_hosts_that_bypass_a_proxy(exempt, expected):
    variables = {"HTTP_PROXY": "http://proxy", "NO_PROXY": exempt}
    variables |= no_proxy_for_loopback(variables)
    assert variables["no_proxy"] == variables["NO_PROXY"] == expected
    assert no_proxy_for_loopback({"NO_PROXY": exempt}) == {}


def test_a_suppressed_error_is_logged_and_others_pass(caplog):
    logger = logging.getLogger("hmz.driver.walrus")
    with caplog.at_level(logging.DEBUG, "hmz"), suppress_and_log(logger, "diving", KeyError):
        raise KeyError("ice")
    assert caplog.messages == ["diving failed: KeyError: 'ice'"]
    with pytest.raises(ZeroDivisionError), suppress_and_log(logger, "diving", KeyError):
        raise ZeroDivisionError


def used(tokens, cost=None, model="m"):
    return Spend(model=model, output_tokens=tokens, cost=cost)


def test_totals_become_deltas_for_each_model_and_a_stale_total_adds_nothing():
    totals = RunningTotals()
    assert totals.advance(used(10, 0.1)) == used(10, 0.1)
    assert totals.advance(used(30, 0.3)) == used(20, 0.2)
    assert totals.advance(used(30, 0.3)) is None
    assert totals.advance(used(10, 0.1)) is None
    assert totals.advance(used(5, 0.5, "other")) == used(5, 0.5, "other")
    assert totals.advance(used(31, 0.4)) == used(1, 0.1)


def test_a_baseline_and_usage_reported_separately_are_not_counted_again():
    totals = RunningTotals()
    totals.set_baseline(used(100))
    totals.add(used(10))
    assert totals.advance(used(115)) == used(5)


def test_tokens_that_were_priced_are_not_paid_for_again_when_a_cost_returns():
    totals = RunningTotals()
    assert totals.advance(used(10, 1.0)) == used(10, 1.0)
    assert totals.advance(used(10)) is None
    assert totals.advance(used(20, 2.0)) == used(10, 1.0)
    assert totals.advance(used(30)) == used(10)
    assert totals.advance(used(30, 3.0)) is None
    assert totals.advance(used(40, 4.0)) == used(10)


@pytest.mark.parametrize(("spend", "warnings"), [(None, 1), (used(0), 1), (used(1), 0)])
def test_a_turn_with_no_usage_gives_a_warning(spend, warnings):
    listener = Mock()
    usage = UsageReporter(listener, "walrus")
    usage.report(spend)
    usage.warn_if_nothing_reported()
    assert [call.args[1] for call in listener.notice.call_args_list] == ["warning"] * warnings
    assert listener.spent.call_count == (spend is not None)


class Usage(WireMessage):
    tokens: TokenCount
    cost: Cost = None


@pytest.mark.parametrize("cost", ["0.5", True, -1, float("nan"), float("inf"), {"usd": 1}, None])
def test_an_invalid_cost_is_none(cost):
    assert Usage.parse({"tokens": 1, "cost": cost}, cli="walrus", what="usage").cost is None


@pytest.mark.parametrize("cost", [0, 2, 0.5])
def test_a_valid_cost_is_kept_and_unknown_fields_are_ignored(cost):
    data = {"tokens": 1, "cost": cost, "novelty": []}
    assert Usage.parse(data, cli="walrus", what="usage").cost == cost


@pytest.mark.parametrize("data", [{}, *({"tokens": bad} for bad in ("tusk", "1", True, -1, None))])
def test_an_invalid_count_is_an_error_that_names_the_field_but_not_the_value(data):
    with pytest.raises(UnreadableMessage, match=r"usage that walrus reported \(tokens: ") as raised:
        Usage.parse(data, cli="walrus", what="usage")
    assert "tusk" not in str(raised.value)


async def test_each_waiting_task_returns_on_its_condition_or_gets_its_own_copy_of_the_failure():
    state = SimpleNamespace(count=0, failure=None)
    waiter = Waiter(lambda: state.failure)
    first, *others = (
        asyncio.create_task(waiter.until(lambda n=n: state.count >= n)) for n in (1, 2, 2)
    )
    await asyncio.sleep(0)
    state.count = 1
    waiter.wake()
    await first
    assert not any(task.done() for task in others)
    state.failure = HarnessThrottled("limited", resets_at=5)
    waiter.wake()
    errors = await asyncio.gather(*others, return_exceptions=True)
    assert [(str(error), error.resets_at) for error in errors] == [("limited", 5)] * 2
    assert len({id(error) for error in (*errors, state.failure)}) == 3
    await waiter.until(lambda: state.count == 1)


async def test_a_wait_that_times_out_never_looks_like_a_stopping_turn():
    status, seen = TurnStatus(), []
    await Waiter(lambda: None).until_or_timeout(lambda: seen.append(status.is_stopping), 0)
    assert seen == [False]


async def test_a_turn_is_stopping_before_its_task_sees_the_cancellation():
    created = asyncio.get_running_loop().create_future()

    async def turn():
        created.set_result(TurnStatus())
        await asyncio.Event().wait()

    task = asyncio.create_task(turn())
    status = await created
    assert not status.is_stopping
    task.cancel()
    assert status.is_stopping
    await asyncio.wait([task])


async def test_a_turn_that_failed_or_ended_is_stopping():
    failed, ended = TurnStatus(), TurnStatus()
    failed.failure = HarnessKilled("gone")
    ended.end()
    assert (failed.is_stopping, ended.is_stopping) == (True, True)


class Tree(BaseModel):
    pattern: str = Field(default="oak", pattern="^o")
    child: "Tree | None"


def test_a_keyword_that_is_not_accepted_moves_into_the_description():
    choice = {"oneOf": [{"type": "string", "pattern": "^o", "description": "A name."}]}
    schema = {"properties": {"pattern": choice}}
    keywords = {"properties", "oneOf", "type", "description"}
    moved = {"type": "string", "description": 'A name. Also: {"pattern": "^o"}'}
    reduced = reduce_schema(schema, keywords, prefix="Also: ")
    assert reduced == {"properties": {"pattern": {"anyOf": [moved]}}}
    assert choice["oneOf"][0]["pattern"] == "^o"


def test_a_strict_schema_requires_every_field_at_every_depth():
    assert inline_root_ref(Tree.model_json_schema())["type"] == "object"
    strict = strict_schema(Tree.model_json_schema())
    for one in (strict, strict["$defs"]["Tree"]):
        assert (one["required"], one["additionalProperties"]) == (["pattern", "child"], False)
        moved = json.loads(one["properties"]["pattern"]["description"])
        assert moved == {"default": "oak", "pattern": "^o"}


@pytest.mark.parametrize("kind", [dict[str, int], tuple[int, str], Any, list[Any]])
def test_an_open_ended_type_has_no_strict_schema(kind):
    model = type("Open", (BaseModel,), {"__annotations__": {"value": kind}})
    assert strict_schema(model.model_json_schema()) is None


def test_a_schema_with_no_object_at_its_root_or_a_boolean_subschema_has_no_strict_form():
    assert strict_schema({"type": "integer"}) is None
    assert strict_schema({"type": "object", "properties": {"value": True}}) is None


SERVICES = SimpleNamespace(spawn=asyncio.create_task)


async def python_process(script):
    process = await anyio.open_process([sys.executable, "-c", script])

    async def end():
        if process.returncode is None:
            process.kill()
        await process.aclose()

    pipes = {name: getattr(process, name) for name in ("stdin", "stdout", "stderr", "wait")}
    return SimpleNamespace(end=end, **pipes)


async def test_all_traffic_is_logged_and_a_line_that_is_not_json_is_a_warning(caplog):
    caplog.set_level(logging.DEBUG, "hmz.wire")
    process = await python_process(
        "import sys; print(input()); print('oops'); print([1]); print()\n"
        "sys.stderr.write('one\\ntwo'); sys.exit(3)"
    )
    received, ended = [], asyncio.get_running_loop().create_future()
    lines = JsonLines(
        process, SERVICES, name="walrus", on_message=received.append, on_end=ended.set_result
    )
    lines.send({"a": 1})
    await ended
    await lines.aclose()
    assert received == [{"a": 1}]
    records = [(one.levelname, *one.getMessage().split(" ", 1)) for one in caplog.records]
    [label] = {label for _, label, _ in records}
    assert label.removeprefix("walrus#").isdigit()
    debug = ["started", '> {"a":1}', '< {"a":1}', "< oops", "< [1]", "stderr: one", "stderr: two"]
    assert sorted((level, text) for level, _, text in records) == [
        *(("DEBUG", text) for text in sorted([*debug, "exited with status 3"])),
        ("WARNING", "skipped a line that is not a JSON object: [1]"),
        ("WARNING", "skipped a line that is not a JSON object: oops"),
    ]


async def test_messages_with_length_headers_are_exchanged_past_stray_output():
    body = '{"a":\n"é"}'.encode()
    sent = b"oops\nstray Content-Length: %d\r\nOther: x\r\n\r\n%s" % (len(body), body)
    process = await python_process(
        f"import sys; sys.stdout.buffer.write({sent!r} + sys.stdin.buffer.read())"
    )
    received = []
    lines = JsonLines(
        process, SERVICES, name="w", on_message=received.append, on_end=Mock(), length_headers=True
    )
    lines.send({"b": 1})
    lines.send({"c": 2})
    await lines.aclose(grace=60)
    assert received == [{"a": "é"}, {"b": 1}, {"c": 2}]


async def test_an_rpc_error_that_cannot_be_parsed_is_still_an_error():
    process = await python_process("""input(); print('{"id": 1, "error": "no"}')""")
    callbacks = dict.fromkeys(("on_notification", "on_request", "on_end"), Mock())
    rpc = JsonRpc(process, SERVICES, name="walrus", **callbacks)
    with pytest.raises(UnreadableMessage, match="the error that walrus reported"):
        await rpc.call("dive", {})
    await rpc.aclose()
