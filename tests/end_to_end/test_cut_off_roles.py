"""Roles with no network but their hosts. The only servers are the test's, on loopback."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from hmz.plugins import TOOL_SERVER
from hmz_testkit.conformance._one_tool_server import serve_http

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has namespaces")

FLOW = """\
from pathlib import Path
from hmz.flows import *
class Role(Agent, ToolsAgentMixin):
    {attributes}
    _clis = (Cli("bell", "A bell.", [CliCommand("ring", "Rings.", lambda: "rung")]),)
    _tools = (Tool("mark", "Marks.", Path("marked").touch),)
class Agents(AgentCollection):
    agent: Role
@flow(agents=Agents, envs=EnvCollection, params=FlowParams)
async def fenced(task, *, agents, envs, params, ctx):
    await agents["agent"].run(task, session=await agents["agent"].spawn())
"""
MCP_TOOL_NAMES = {"codex": "mcp__{}/{}", "opencode": "{}_{}"}
PROBE = """\
import http.server, json, sys, threading, urllib.error, urllib.request
own = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=own.serve_forever, daemon=True).start()
def status(url):
    try:
        return urllib.request.urlopen(url, timeout=60).status
    except urllib.error.HTTPError as error:
        return error.code
    except urllib.error.URLError as error:
        return str(error.reason)
urls = {**json.load(open("urls.json")), "own": f"http://localhost:{own.server_port}/"}
json.dump({name: status(url) for name, url in urls.items()}, open("statuses.json", "w"))
"""


class Site(ThreadingHTTPServer):
    """Answers every GET itself, so it also stands in for the user's proxy."""

    def __init__(self):
        paths = self.paths = []

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                paths.append(self.path)
                self.send_response(200)
                self.end_headers()

            def log_message(self, *arguments):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


@pytest.fixture
def sites(sealed):
    """Return the user's proxy and a local service, which the probe asks for among other URLs."""
    with Site() as proxy, Site() as service:
        sealed.variables.update(http_proxy=proxy.url, HTTP_PROXY=proxy.url)
        urls = {
            "allowed": "http://docs.wiki.test/page",
            "other": "http://other.test/",
            "tunnel": "https://other.test/",
            "service": service.url,
            "unlisted": proxy.url,
        }
        (sealed.project / "urls.json").write_text(json.dumps(urls))
        (sealed.project / "probe.py").write_text(PROBE)
        yield proxy, service


def run(user, cli, attributes, task="", *flags):
    """Run the probe as the agent's command, and return the run's events and what it found."""
    project = user.sealed.project
    (project / "fenced.py").write_text(FLOW.format(attributes=attributes))
    task = f"[[bash: {sys.executable} probe.py; bell ring > bell]] {task} [[say: done]]"
    status, events = user.events("exec", "-f", "fenced.py", "-a", cli, *flags, task)
    assert status == 0, events[-1]
    assert (project / "bell").read_text() == "rung\n"
    statuses = json.loads((project / "statuses.json").read_text())
    assert "Connection refused" in statuses.pop("unlisted")
    assert "403 Forbidden" in statuses.pop("tunnel")
    assert (statuses.pop("other"), statuses.pop("own")) == (403, 200)
    return events, statuses


def refused(events):
    return [event["host"] for event in events if event["type"] == "host_refused"]


@pytest.mark.slow
def test_with_the_gateway_an_offline_role_reaches_nothing_and_the_user_is_told(user, sites):
    events, statuses = run(user, "fake", "_permission = Permission(online='none')", "", "--gateway")
    assert (statuses["allowed"], "Connection refused" in statuses["service"]) == (403, True)
    assert [site.paths for site in sites] == [[], []]
    hosts = ["docs.wiki.test:80", "other.test:80", "other.test:443"]
    assert refused(events) == hosts
    shown = user.sealed.hmz("runs", "show", events[0]["run"]).stdout
    assert "! agent was refused a connection to other.test:443" in shown
    report = json.loads(user.sealed.hmz("runs", "report", "--json").stdout)
    assert f"agent was refused connections to {', '.join(hosts)}" in report["warnings"]


@pytest.mark.real
@pytest.mark.parametrize("cli", ["claude", "codex", "kimi", "qwen", "opencode"])
def test_a_real_cli_keeps_its_model_tools_and_hosts_and_nothing_else(user, sites, cli):
    user.sealed.require(cli)
    proxy, service = sites
    name = MCP_TOOL_NAMES.get(cli, "mcp__{}__{}").format
    calls = f"[[tool: {name(TOOL_SERVER, 'mark')} {{}}]] [[tool: {name('zoo', 'open')} {{}}]]"
    with serve_http() as url:
        attributes = (
            f"_hosts = ('*.wiki.test', 'localhost:{service.server_port}'); "
            f"_mcp_servers = {{'zoo': McpServer(url={url!r}, headers={{'WALRUS': 'herring'}})}}"
        )
        events, statuses = run(user, cli, attributes, calls)
    assert statuses == {"allowed": 200, "service": 200}
    assert (proxy.paths, service.paths) == (["http://docs.wiki.test/page"], ["/"])
    assert (user.sealed.project / "marked").exists()
    assert any("Say herring." in event.get("output", "") for event in events)
    assert {"other.test:80", "other.test:443"} <= set(refused(events))
    assert not user.processes()
