import http.client
import json
import ssl
import time
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from hmz_testkit.model import Reply, ScriptedModel
from hmz_testkit.vendors import CLAUDE, CODEX, KIMI

TURN = {
    "model": "k3",
    "messages": [{"role": "user", "content": "[[say: hello]]"}],
    "tools": [{"name": "Bash"}],
}


@pytest.fixture
def post(sealed, vendor_hosts):
    def post(host, path, token=""):
        trust = ssl.create_default_context(cafile=sealed.variables["SSL_CERT_FILE"])
        proxy = urlsplit(vendor_hosts.url).netloc
        with closing(http.client.HTTPSConnection(proxy, context=trust, timeout=60)) as connection:
            connection.set_tunnel(host, 443)
            connection.request("POST", path, json.dumps(TURN), {"authorization": f"Bearer {token}"})
            response = connection.getresponse()
            return response.status, json.loads(response.read())

    return post


@pytest.fixture
def ask(post, vendor_hosts):
    vendor_hosts.sign_in(KIMI)
    token = post("auth.kimi.com", "/api/oauth/token")[1]["access_token"]
    return lambda: post("api.kimi.com", "/coding/v1/chat/completions", token)


def test_a_token_reaches_the_model_until_it_is_revoked(vendor_hosts, ask):
    assert ask()[1]["choices"][0]["message"]["content"] == "hello"
    vendor_hosts.revoke_tokens()
    assert ask()[0] == 401
    assert vendor_hosts.paths[:2] == [
        "auth.kimi.com/api/oauth/token",
        "api.kimi.com/coding/v1/chat/completions",
    ]


def test_the_token_endpoint_is_down_for_its_count(vendor_hosts, post):
    vendor_hosts.sign_in(KIMI)
    vendor_hosts.token_failures = 1
    assert [post("auth.kimi.com", "/api/oauth/token")[0] for _ in range(2)] == [503, 200]
    assert vendor_hosts.renewals == 1


def test_each_injected_failure_replaces_the_models_reply(sealed, vendor_hosts, ask, post):
    vendor_hosts.fail = lambda request: Reply.json({}, 500)
    assert ask()[0] == 500
    vendor_hosts.limit_resets_at = int(time.time()) + 3600
    assert ask()[1]["error"]["type"] == "access_terminated_error"
    assert "reset_time" in post("api.kimi.com", "/coding/v1/usages")[1]["usages"]["limit_5h"]
    vendor_hosts.missing_models.add("k3")
    assert "access to k3" in ask()[1]["error"]["message"]
    assert not sealed.model.requests


@pytest.mark.parametrize("method", ["CONNECT", "POST"])
def test_another_host_is_refused_and_never_reached(vendor_hosts, method):
    proxy = http.client.HTTPConnection(urlsplit(vendor_hosts.url).netloc, timeout=60)
    with ScriptedModel() as other, closing(proxy):
        host = urlsplit(other.url).netloc
        proxy.request(method, host if method == "CONNECT" else f"{other.url}/v1/messages")
        assert proxy.getresponse().status == 403
    assert (vendor_hosts.refused_hosts, other.requests) == ([host], [])


@pytest.mark.real
@pytest.mark.parametrize(
    ("cli", "option", "vendor"),
    [("claude", "-p", CLAUDE), ("codex", "exec", CODEX), ("kimi", "-p", KIMI)],
    ids=["claude", "codex", "kimi"],
)
def test_the_cli_renews_its_login_and_answers(sealed, vendor_hosts, cli, option, vendor):
    vendor_hosts.sign_in(vendor, expired=True)
    done = sealed.run(sealed.require(cli), option, "[[say: signed in]]")

    assert done.returncode == 0, done.stdout + done.stderr
    assert "signed in" in done.stdout
    assert vendor_hosts.renewals
