"""Who may make a request."""

import signal
import socket
import sys

import httpx
import psutil
import pytest

from hmz.flows import InputError
from hmz_web._app import _ROUTES
from hmz_web._guards.hosts import AllowedHosts
from hmz_web._guards.peers import may_be_agent

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the peer is found through /proc")


def test_every_route_needs_the_token(web, record):
    run = record()
    for route in _ROUTES:
        path = route.path.format(run=run, name="app.css")
        method = "POST" if "POST" in route.methods else "GET"
        for token in ({}, {"token": ""}, {"token": "é"}, {"token": web.tokens.lasting[:-1]}):
            response = web.client.request(
                method, path, params=token, headers={"Origin": web.origin}
            )
            assert response.status_code == 401, path


def test_the_token_stays_out_of_cookies_referers_and_caches(web):
    for response in (web.get("/"), web.get("/"), web.get("/nothing"), web.client.get("/")):
        assert "set-cookie" not in response.headers
        assert response.headers["referrer-policy"] == "no-referrer"
        assert response.headers["cache-control"] == "no-store"
        policy = response.headers["content-security-policy"]
        assert policy.startswith("default-src 'none'")
        assert "unsafe" not in policy


def test_a_one_use_token_works_once(web):
    token = {"token": web.tokens.issue_one_use()}
    first = web.client.get("/", params=token, follow_redirects=True)
    assert (first.status_code, first.url) == (200, web.url())
    assert web.client.get("/", params=token).status_code == 401


def test_only_loopback_and_named_hosts_are_answered_on_any_port(web):
    expected = dict.fromkeys(["localhost:9000", "[::1]:1", "127.0.0.1", "Tunnel.example"], 200)
    expected |= dict.fromkeys(["other.example", "localhost.example", "localhost:1@x", ""], 403)
    assert {
        host: web.get("/static/app.js", headers={"Host": host}).status_code for host in expected
    } == expected


def test_a_post_must_come_from_the_page_itself(web):
    def status(origin, host=f"127.0.0.1:{web.port}"):
        headers = {"Host": host} | ({"Origin": origin} if origin else {})
        return web.client.post(web.url("/runs/none/stop"), headers=headers).status_code

    for origin in (None, "null", "http://other.example", "http://127.0.0.1:1"):
        assert status(origin) == 403, origin
    assert status(web.origin) == 404
    assert status("http://localhost:9000", host="localhost:9000") == 404
    assert status("https://tunnel.example") == 404
    assert web.get("/", headers={"Origin": "http://127.0.0.1:1"}).status_code == 403


def test_a_further_host_must_be_a_name():
    with pytest.raises(InputError, match="write NAME or NAME:PORT"):
        AllowedHosts(["https://tunnel.example/"])


@on_linux
def test_a_client_that_has_hung_up_is_not_trusted():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        client = socket.create_connection(listener.getsockname())
        accepted, (_, port) = listener.accept()
        with accepted:
            assert not may_be_agent(port, listener.getsockname()[1])
            client.close()
            assert accepted.recv(1) == b""
            assert may_be_agent(port, listener.getsockname()[1])


@on_linux
@pytest.mark.slow
def test_an_agent_that_has_the_token_cannot_answer_or_start_a_run(web, detach, sealed):
    waiting = detach("ask")
    web.wait_for(waiting, lambda run: run.questions)
    requests = [
        ("GET", web.url(), ""),
        ("POST", web.url(f"/runs/{waiting}/answer"), "text=yes"),
        ("POST", web.url("/new/setup?flow=asking"), "task=greet&agent.agent=fake"),
    ]
    headers = {"Origin": web.origin, "X-Forwarded-For": "127.0.0.1:1"}
    (sealed.project / "client.py").write_text(
        f"import httpx\nfor method, url, body in {requests!r}:\n"
        f"    got = httpx.request(method, url, content=body, headers={headers!r})\n"
        "    print(got.status_code, got.text)\n"
    )
    sealed.hmz("exec", "-f", "chat", "-a", "fake", "[[bash: python client.py > replies]]")

    replies = (sealed.project / "replies").read_text().splitlines()
    assert [reply[:39] for reply in replies] == ["403 hmz web does not answer to an agent"] * 3
    assert web.hmz.runs.get(waiting).questions
    assert len(web.hmz.runs.ids()) == 2


@pytest.mark.slow
def test_the_command_keeps_its_token_out_of_files_and_command_lines(sealed, command, wait_until):
    (opener := sealed.root / "opener").write_text('#!/bin/sh\necho "$1" > "$0.url"\n')
    opener.chmod(0o755)
    sealed.export(BROWSER=str(opener), HMZ_DEBUG="1")
    process = command()
    url = process.stdout.readline().strip()
    token, opened = httpx.URL(url).params["token"], opener.with_suffix(".url")
    one_use = wait_until(lambda: opened.exists() and opened.read_text().strip())

    assert [httpx.get(one).status_code for one in (url, url, one_use, one_use)] == [
        *(200, 200, 303, 401)
    ]
    sockets = psutil.Process(process.pid).net_connections()
    assert [one.laddr.ip for one in sockets if one.status == "LISTEN"] == ["127.0.0.1"]
    files = [file for file in sealed.root.rglob("*") if file.is_file()]
    assert [file for file in files if token.encode() in file.read_bytes()] == []
    process.send_signal(signal.SIGINT)
    stdout, stderr = process.communicate()
    assert (process.returncode, stdout) == (0, "")
    assert token not in stderr
    assert "warning" not in stderr


@pytest.mark.slow
def test_the_command_warns_of_a_token_in_a_file_and_explains_a_busy_port(sealed, command):
    with (sealed.root / "output").open("w") as file:
        assert "stdout is a file" in command("--no-open", stdout=file).stderr.readline()
    port = httpx.URL((sealed.root / "output").read_text().strip()).port
    second = sealed.hmz("web", "--port", str(port))
    assert (second.returncode, second.stdout) == (2, "")
    assert f"cannot listen on port {port}: address already in use" in second.stderr
