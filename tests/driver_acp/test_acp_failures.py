import pytest

from hmz.flows import (
    HarnessDropped,
    HarnessRefused,
    HarnessThrottled,
    HarnessUnrecoverable,
    ModelUnavailable,
)
from hmz.plugins import RpcError
from hmz_driver_acp._failures import says_session_is_gone, translate_failure


@pytest.mark.parametrize(
    ("code", "message", "kind"),
    [
        (429, "Rate limit exceeded. Try again later.", HarnessThrottled),
        (-32603, "403 Free allocated quota exceeded.", HarnessThrottled),
        (-32603, "403 You've reached your usage limit for this billing cycle.", HarnessThrottled),
        (-32603, "401 Your current subscription does not have access to k3.", ModelUnavailable),
        (-32603, "Token refresh failed: 503", HarnessDropped),
        (-32603, "403 Forbidden", HarnessRefused),
    ],
)
def test_a_limit_is_not_taken_for_a_bad_login(code, message, kind):
    assert type(translate_failure("cli", RpcError(message, code=code))) is kind


@pytest.mark.parametrize(
    ("code", "data", "kind"),
    [
        (-32603, "Unauthorized (401) from the provider: no key", HarnessRefused),
        (-32603, {"message": "no key", "http_status": 404}, ModelUnavailable),
        (-32003, {"message": "API error (status 429 Too Many): no key"}, HarnessThrottled),
        (503, {"details": "no key"}, HarnessDropped),
        (-32603, {"error": "no key in (401 files)"}, HarnessUnrecoverable),
    ],
)
def test_an_errors_data_gives_its_text_and_its_type(code, data, kind):
    failure = translate_failure("cli", RpcError("Internal error", code=code, data=data))
    assert type(failure) is kind
    assert "no key" in str(failure)


@pytest.mark.parametrize(
    ("code", "message", "is_gone"),
    [
        (-32002, "Resource not found", True),
        (-32602, "Session abc not found", True),
        (-32603, "Session 'abc' does not exist", True),
        (-32603, "database is locked", False),
        (-32603, "Failed to load session: model not found", False),
        (-32603, "Session abc: the folder /mnt/work does not exist", False),
    ],
)
def test_only_a_missing_session_is_gone(code, message, is_gone):
    assert says_session_is_gone(RpcError(message, code=code)) is is_gone
