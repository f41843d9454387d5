"""The code in docs/plugins.md works as printed."""

import re
import textwrap
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

PAGE = (Path(__file__).parents[2] / "docs/plugins.md").read_text()

DISK_FLOW = """
from hmz.flows import *
from hmz_driver_walrus.plugin import DiskEnvMixin

class Here(LocalEnv, DiskEnvMixin): ...

class Envs(EnvCollection):
    here: Here

@flow(agents=AgentCollection, envs=Envs, params=FlowParams)
async def disk(task, *, agents, envs, params, ctx):
    print("It takes", await envs["here"].disk_use())
"""


def block(words):
    [found] = [code for code in re.findall(r"```python\n(.*?)```", PAGE, re.S) if words in code]
    return found


def append(path, text):
    path.write_text(f"{path.read_text()}\n{text}")


def test_a_drivers_own_mixin_reaches_a_flow(author, sealed):
    folder = author.new("driver", "walrus")
    package = folder / "src/hmz_driver_walrus"
    (package / "mixins.py").write_text(block("mixins.py"))
    plugin = package / "plugin.py"
    plugin.write_text(plugin.read_text().replace("mixins=()", "mixins=mixins"))
    append(plugin, block("In plugin.py"))
    append(package / "_driver.py", textwrap.indent(block("In CliConversation"), "    "))
    (sealed.project / "audited.py").write_text(block("audited.py"))
    author.install(folder)
    sealed.export(WALRUS_URL=f"{sealed.model.url}/v1")

    command = ["exec", "-f", "audited.py", "[[say: tusk]]", "-a"]
    assert '{"role": "assistant", "content": "tusk"}' in author.hmz(*command, "walrus/scripted")
    assert "needs TranscriptAgentMixin" in author.hmz(*command, "fake", status=2)


def test_the_extension_the_command_and_the_observer_work(author, sealed):
    folder = author.new("driver", "walrus")
    parts = [block(hook) for hook in ("hmz_env_extensions", "hmz_commands", "hmz_event")]
    imports = ["from hmz.flows import *", "from hmz.plugins import *"]
    append(folder / "src/hmz_driver_walrus/plugin.py", "\n".join(imports + parts))
    (sealed.project / "disk.py").write_text(DISK_FLOW)
    author.install(folder)

    assert author.hmz("tide", "Nome") == "High water at Nome\n"
    assert re.search(r"It takes +\d", author.hmz("exec", "-f", "disk.py", "Measure."))
    assert re.fullmatch(r"\S+,0(\.0)?\n", (sealed.project / "costs.csv").read_text())
