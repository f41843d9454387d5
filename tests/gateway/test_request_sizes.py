"""Reading a request's bounds, and a reply's usage."""

import pytest

from hmz.config import price
from hmz.plugins import Spend
from hmz_gateway._dialects import ChatCompletions, Messages, Responses
from hmz_gateway._input_size import text_tokens


def bounds_of(kind, *content, **members):
    return kind({"model": "m", "messages": [{"content": list(content)}], **members}).bounds()


@pytest.mark.parametrize("text", ["海象", "𓀀𓀁", "🦭", "31415926", "Zm9vYmFy+/="])
def test_text_that_can_take_a_token_a_byte_is_counted_so(text):
    assert text_tokens(text) >= len(text.encode()) - 1


def test_an_image_counts_the_same_whatever_its_bytes():
    def image(size):
        return {"type": "image", "source": {"type": "base64", "data": "Q" * size}}

    small, large = (bounds_of(Messages, image(size)).input_tokens for size in (10, 10**6))
    assert small == large > bounds_of(Messages).input_tokens + 5000


def test_a_tools_arguments_are_text_whatever_they_look_like():
    arguments = {"type": "image", "data": "7" * 50_000, "more": {"type": "file", "file_id": "f"}}
    assert bounds_of(Messages, {"type": "tool_use", "input": arguments}).input_tokens > 50_000


@pytest.mark.parametrize(
    "part",
    [
        {"type": "document", "source": {"type": "file", "file_id": "f"}},
        {"type": "input_file", "file_url": "https://example.test/a.pdf"},
        {"type": "item_reference", "id": "msg_1"},
    ],
)
def test_input_that_is_elsewhere_has_no_bound(part):
    assert bounds_of(Responses, part).input_tokens is None


def test_dearer_tiers_and_the_hour_long_cache_are_priced():
    cached = {"type": "text", "cache_control": {"type": "ephemeral", "ttl": "1h"}}
    assert bounds_of(Messages, cached).caches_for_an_hour
    fast = bounds_of(Messages, model="claude-opus-5-5", speed="fast").model
    priority = bounds_of(Responses, model="gpt-5.5", service_tier="priority").model
    for dear in (fast, priority):
        usual = Spend(model=dear.split()[0], output_tokens=1000)
        assert price({}, Spend(model=dear, output_tokens=1000)) > price({}, usual)
    written = {"model": "claude-sonnet-5-5", "cache_write_tokens": 1000}
    assert price({}, Spend(**written, cache_write_1h_tokens=1000, web_searches=1)) == 0.014


@pytest.mark.parametrize(
    ("kind", "reply", "usage"),
    [
        (
            Messages,
            {
                "usage": {
                    "output_tokens": 5,
                    "iterations": [{"output_tokens": 70}, {"output_tokens": 5}],
                    "cache_creation_input_tokens": 9,
                    "cache_creation": {"ephemeral_1h_input_tokens": 4},
                    "server_tool_use": {"web_search_requests": 2},
                }
            },
            Spend(output_tokens=75, cache_write_tokens=9, cache_write_1h_tokens=4, web_searches=2),
        ),
        (
            Responses,
            {"usage": {"output_tokens": 5}, "output": [{"type": "web_search_call"}]},
            Spend(output_tokens=5, web_searches=1),
        ),
        (
            ChatCompletions,
            {"choices": [{"usage": {"prompt_tokens": 9, "cached_tokens": 4}}]},
            Spend(input_tokens=5, cache_read_tokens=4),
        ),
        (
            ChatCompletions,
            {"usage": {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 50}},
            Spend(input_tokens=9, output_tokens=41),
        ),
    ],
)
def test_usage_is_read_wherever_a_provider_puts_it(kind, reply, usage):
    dialect = kind({})
    dialect.read_whole(reply)
    assert dialect.reply.usage == usage
