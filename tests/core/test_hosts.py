"""A role's `_hosts`, and the engine's part of the network fence."""

import re
from types import SimpleNamespace

import pytest

from hmz import flows
from hmz.flows import Agent, McpServer, Permission, ToolsAgentMixin
from hmz.plugins import Driver, Host, Machine, SessionHook, SessionHookSpec, events, hookimpl
from hmz.sdk import Hmz, Settings
from hmz.sdk.fakes import run_fake
from hmz_env_local import SupervisedMachine

OFFLINE = Permission(online="none")
SERVER = {"far": McpServer(url="https://mcp.test/x")}


def role(**attributes):
    return type("Role", (Agent, ToolsAgentMixin), attributes)


@pytest.fixture
def plugin(project, monkeypatch):
    """A session hook in place of the installed ones, on a machine that can fence the network."""
    plugin = SimpleNamespace(is_on=False, is_installed=True, setups=[], refuses=[], events=[])

    class Hook(SessionHook):
        def connects_offline(self, setup):
            return plugin.is_installed and (plugin.is_on or setup.hosts is not None)

        async def prepare(self, setup, opening):
            plugin.setups.append(setup)
            for host in plugin.refuses:
                opening.host_refused(Host.parse(host))
            return setup

    @hookimpl
    def hmz_session_hooks():
        return [SessionHookSpec(name="own", implementation=Hook)]

    async def passes(machine):
        pass

    def run(flow, agent="fake", **settings):
        hmz = Hmz(settings=Settings(**settings))
        hmz.plugins.register(SimpleNamespace(hmz_session_hooks=hmz_session_hooks), "own")
        for name in hmz.plugins.session_hooks.keys() - {"own"}:
            del hmz.plugins.session_hooks[name]
        return hmz.run(flow, "go", {"agent": agent}, observers=[plugin.events.append])

    monkeypatch.setattr(SupervisedMachine, "check_network_fence", passes)
    plugin.run = run
    plugin.told = lambda kind: [event for event in plugin.events if isinstance(event, kind)]
    return plugin


def hosts_of(setup):
    return None if setup.fence.ports is None else [str(host) for host in setup.hosts]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("Example.com.", "example.com"),
        ("*.github.com:22", "*.github.com:22"),
        ("bücher.test", "xn--bcher-kva.test"),
        ("10.0.0.5:8080", "10.0.0.5:8080"),
        ("[FD00:0::5]", "[fd00::5]"),
        ("127.0.0.1:5432", "localhost:5432"),
    ],
)
def test_a_host_has_one_spelling(text, shown):
    assert str(Host.parse(text)) == shown


@pytest.mark.parametrize(
    ("hosts", "message"),
    [
        ("example.com", "must be a tuple of hosts"),
        ((443,), "must be a tuple of hosts"),
        (("localhost",), "needs a port"),
        *(
            ((text,), f"{text!r} in _hosts is not a host")
            for text in (
                *("", "*", "a*.test", "a.*.test", "https://a.test", "a.test/x", "a b", "a.test\n"),
                *("a.test:0", "a.test:65536", "a.test:", "fd00::5", "10.0.0.0/8", "0x7f.1", "*.1"),
            )
        ),
    ],
)
def test_bad_hosts_are_refused_at_definition(talk, hosts, message):
    with pytest.raises(flows.FlowDefinitionError, match=f"'agent'.*{re.escape(message)}"):
        _ = talk(role=role(_hosts=hosts)).agent_roles


async def test_fakes_accept_hosts_and_keep_a_calls_key(define, tmp_path):
    def counting(**attributes):
        @define(agents={"agent": role(**attributes)}, resumable=True)
        async def count(agent, ctx):
            await agent.run("go", session=await agent.spawn())
            ctx.state["runs"] = ctx.state.get("runs", 0) + 1
            return ctx.state["runs"]

        return count

    journal = tmp_path / "journal"
    assert await run_fake(counting(), journal=journal) == 1
    assert await run_fake(counting(_hosts=("a.test",)), journal=journal, resume=True) == 2


@pytest.mark.parametrize(
    ("attributes", "is_on", "hosts"),
    [
        ({}, True, None),
        ({"_permission": OFFLINE}, False, None),
        ({"_permission": OFFLINE}, True, []),
        ({"_hosts": ()}, False, []),
        ({"_hosts": ["a.test"]}, False, ["a.test"]),
    ],
)
async def test_who_is_cut_off(plugin, talk, attributes, is_on, hosts):
    plugin.is_on = is_on
    await plugin.run(talk(role=role(**attributes)))
    (setup,) = plugin.setups
    assert hosts_of(setup) == hosts
    assert ("On the network" in setup.instructions) is (hosts is not None)
    assert setup.fence.permission == (OFFLINE if attributes else Permission())
    warnings = [one.text for one in plugin.told(events.Notice) if "--gateway" in one.text]
    assert len(warnings) == (bool(attributes) and hosts is None)


@pytest.mark.parametrize(
    ("outer", "inner", "hosts"),
    [
        ({}, {"_hosts": ["a.test"]}, ["a.test"]),
        ({"_hosts": ["*.test"]}, {}, ["*.test"]),
        (
            {"_hosts": ["*.test"]},
            {"_hosts": ["*.a.test", "b.test:443"]},
            ["*.a.test", "b.test:443"],
        ),
        ({"_hosts": ["a.test"]}, {"_permission": OFFLINE}, []),
        ({"_hosts": ["a.test"], "_permission": OFFLINE}, {"_permission": OFFLINE}, []),
        ({"_hosts": ["a.test"]}, {"_hosts": ["b.test"]}, "b.test"),
        ({"_hosts": ["a.test"]}, {"_hosts": ["*.a.test"]}, "*.a.test"),
        ({"_hosts": ["a.test:443"]}, {"_hosts": ["a.test"]}, "a.test"),
        ({"_hosts": ["a.test"]}, {"_mcp_servers": SERVER}, "mcp.test:443"),
        ({"_permission": OFFLINE}, {"_hosts": ["a.test"], "_permission": OFFLINE}, "a.test"),
    ],
)
async def test_a_called_flow_gets_no_host_that_its_caller_lacks(
    plugin, define, talk, outer, inner, hosts
):
    @define(agents={"agent": role(**outer)})
    async def caller(agent):
        await talk(role=role(**inner))("", agents={"agent": agent}, envs={}, params={})

    if isinstance(hosts, str):
        with pytest.raises(flows.PermissionTooNarrow, match=f"reach {re.escape(hosts)}, but"):
            await plugin.run(caller)
    else:
        await plugin.run(caller)
        assert hosts_of(plugin.setups[0]) == hosts


async def test_deriving_keeps_the_hosts_unless_it_goes_offline(plugin, define):
    @define(agents={"agent": role(_hosts=["a.test"])})
    async def deriving(agent):
        for permission in (Permission(local="read"), OFFLINE):
            derived = agent.derive(permission=permission)
            await derived.run("go", session=await derived.spawn())

    await plugin.run(deriving)
    assert list(map(hosts_of, plugin.setups)) == [["a.test"], []]


@pytest.mark.parametrize(
    ("lack", "message"),
    [
        ("plugin", "has _hosts, which no installed plugin enforces: install hmz-gateway"),
        ("fence", "cut off from the network, but the fence is off"),
        ("machine", "cut off from the network, but .* has no network fence"),
    ],
)
async def test_hosts_that_cannot_be_enforced_refuse_the_run(
    plugin, talk, monkeypatch, lack, message
):
    plugin.is_installed = lack != "plugin"
    if lack == "machine":
        monkeypatch.setattr(SupervisedMachine, "check_network_fence", Machine.check_network_fence)
    with pytest.raises(flows.HarnessSandboxed, match=message):
        await plugin.run(talk(role=role(_hosts=["a.test"])), fence=lack != "fence")
    assert plugin.told(events.RunEnded)[0].status == "refused"


async def test_a_cli_whose_model_cannot_be_routed_is_refused(plugin, stage, talk):
    with pytest.raises(flows.HarnessSandboxed, match=r"heavy could then not reach its model \(its"):
        await stage.run(talk(role=type("Role", (Agent,), {"_hosts": ()})), "heavy")
    assert stage.told(events.RunEnded)[0].status == "refused"


async def test_refused_hosts_are_told_once_and_only_so_many(plugin, talk):
    plugin.refuses = [f"h{number // 2}.test:443" for number in range(100)]
    await plugin.run(talk(role=role(_hosts=())))
    told = [(one.role, one.host) for one in plugin.told(events.HostRefused)]
    assert told == [("agent", f"h{number}.test:443") for number in range(20)]
    assert sum("over 20 hosts" in one.text for one in plugin.told(events.Notice)) == 1


async def test_a_cli_that_is_started_to_name_its_model_is_cut_off_too(
    plugin, stage, talk, monkeypatch
):
    async def billed_model(driver, setup, machine):
        raise flows.HarnessMissing(f"ports: {setup.fence.ports}")

    monkeypatch.setattr(Driver, "billed_model", billed_model)
    offline = type("Role", (Agent,), {"_hosts": ()})
    with pytest.raises(flows.HarnessMissing, match=r"ports: \(\)"):
        await stage.run(talk(role=offline), "two", budget=flows.Budget(cost=1))
