"""Turning the gateway on and off."""

import sys

import pytest

from hmz import flows
from hmz.plugins import Plugins, PluginSettings
from hmz.sdk import Hmz, Settings


@pytest.mark.parametrize(
    ("table", "flag", "is_on"),
    [({}, None, False), ({"enabled": True}, None, True), ({"enabled": True}, False, False)],
)
async def test_the_flag_wins_over_the_setting_and_a_resumed_run_keeps_both(
    bench, table, flag, is_on
):
    seen = []

    async def act(cli):
        seen.append(cli.setup.endpoint is not None)
        raise flows.HarnessRefused("not today")

    bench.settings["plugins"] = {"gateway": table}
    await bench.run(act, gateway=flag)
    bench.settings["plugins"] = {"gateway": {"enabled": flag is False}}
    await bench.run(act, gateway=None, resume=True)
    assert seen == [is_on, is_on]


async def test_a_mistake_in_the_table_refuses_the_run(bench):
    bench.settings["plugins"] = {"gateway": {"enable": True}}
    run = await bench.run(None, gateway=None)
    assert (run.status, "plugins.gateway.enable:" in str(run.error)) == ("refused", True)


async def test_the_flag_is_refused_without_the_plugin(sealed):
    @flows.flow(agents=flows.AgentCollection, envs=flows.EnvCollection, params=flows.FlowParams)
    async def idle(task, *, agents, envs, params, ctx):
        pass

    hmz = Hmz(settings=Settings(), plugins=Plugins(PluginSettings(sealed.root)))
    with pytest.raises(flows.InputError, match="install hmz-gateway"):
        await hmz.run(idle, "go", gateway=True)


def test_a_run_without_it_imports_no_server(sealed):
    line = ["exec", "-f", "ralph_loop", "-a", "fake", "-p", "budget.output_tokens=1", "go"]
    done = sealed.run(sys.executable, "-X", "importtime", "-m", "hmz", *line)
    imported = {one.rpartition("|")[2].strip() for one in done.stderr.splitlines()}
    assert done.returncode == 3
    assert "hmz.engine._meters" in imported
    assert not imported & {"h11", "httpcore", "genai_prices", "hmz_gateway._dialects"}
