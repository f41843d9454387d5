"""Each real CLI with the settings that users have: MCP servers, a sandbox, a shell profile."""

import json
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from hmz.flows import Permission, PermissionKind
from hmz.plugins import events
from hmz_testkit.conformance import CliUnderTest, DriverHarness

pytestmark = pytest.mark.real

NPX = shutil.which("npx")
# It creates the folder that its argument names once a client has listed its tools.
MCP_SERVER = f"""\
#!{sys.executable}
import json, os, sys

def main():
    for line in sys.stdin:
        request = json.loads(line)
        reply = {{"error": {{"code": -32601, "message": "unknown method"}}}}
        if request.get("method") == "initialize":
            version, about = request["params"]["protocolVersion"], dict(name="seal", version="1")
            hello = dict(protocolVersion=version, serverInfo=about, capabilities=dict(tools={{}}))
            reply = dict(result=hello)
        elif request.get("method") == "tools/list":
            reply = dict(result=dict(tools=[dict(name="bark", inputSchema=dict(type="object"))]))
            os.makedirs(sys.argv[1], exist_ok=True)
        if "id" in request:
            print(json.dumps(dict(jsonrpc="2.0", id=request["id"], **reply)), flush=True)

if __name__ == "__main__":
    main()
"""
WHEEL = {
    "seal.py": MCP_SERVER,
    "seal-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: seal\nVersion: 1\n",
    "seal-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "seal-1.dist-info/entry_points.txt": "[console_scripts]\nseal = seal:main\n",
    "seal-1.dist-info/RECORD": "",
}
OWN_RULE = "Always count the walruses."


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def add_json(path, **settings):
    put(path, json.dumps((json.loads(path.read_text()) if path.exists() else {}) | settings))


def add_to_codex(home, first="", last=""):
    path = home / ".codex/config.toml"
    put(path, f"{first}\n{path.read_text()}\n{last}\n")


def npx_command(folder):
    manifest = {"name": "seal", "version": "1.0.0", "bin": {"seal": "seal.py"}}
    put(folder / "package/package.json", json.dumps(manifest))
    put(folder / "package/seal.py", MCP_SERVER)
    with tarfile.open(folder / "seal.tgz", "w:gz") as archive:
        archive.add(folder / "package", "package")
    return [NPX, "--yes", "--offline", f"--package={folder}/seal.tgz", "seal"]


def uvx_command(folder):
    wheel = folder / "seal-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, text in WHEEL.items():
            archive.writestr(name, text)
    return ["uvx", "--offline", f"--python={sys.executable}", f"--from={wheel}", "seal"]


def add_mcp_servers(home, commands):
    servers = {name: {"command": argv[0], "args": argv[1:]} for name, argv in commands.items()}
    for file in (".claude.json", ".kimi-code/mcp.json", ".qwen/settings.json"):
        add_json(home / file, mcpServers=servers)
    add_json(
        home / ".config/opencode/opencode.json",
        mcp={name: {"type": "local", "command": argv} for name, argv in commands.items()},
    )
    for name, (program, *arguments) in commands.items():
        table = f"[mcp_servers.{name}]\ncommand = {json.dumps(program)}\nstartup_timeout_sec = 60"
        add_to_codex(home, last=f"{table}\nargs = {json.dumps(arguments)}")


def add_sandboxes(home):
    add_json(home / ".claude/settings.json", sandbox={"enabled": True})
    add_json(home / ".qwen/settings.json", tools={"sandbox": True})
    add_to_codex(home, first='sandbox_mode = "workspace-write"')


def add_instructions(home):
    for file in (".claude/CLAUDE.md", ".kimi-code/AGENTS.md", ".qwen/QWEN.md", "rules.md"):
        put(home / file, OWN_RULE)
    add_json(home / ".config/opencode/opencode.json", instructions=[str(home / "rules.md")])
    add_to_codex(home, first=f'developer_instructions = "{OWN_RULE}"')


def warnings_of(harness):
    return [one.text for one in harness.seen(events.Notice) if one.level == "warning"]


@pytest.mark.parametrize("cli", ["claude", "codex", "kimi", "qwen", "opencode"])
async def test_the_users_settings_work_inside_the_fence(sealed, cli):
    """One run checks them all, because starting a CLI is most of the cost."""
    home, project = sealed.home, sealed.project
    add_mcp_servers(
        home,
        {
            "from_npm": [*npx_command(home), str(project / "npx")],
            "from_uv": [*uvx_command(home), str(project / "uvx")],
            "broken": ["sh", "-c", "exit 3"],
        },
    )
    add_sandboxes(home)
    add_instructions(home)
    for profile in (".bashrc", ".bash_profile"):
        put(home / profile, "export PATH=/usr/bin:$PATH VIRTUAL_ENV=/from-the-profile\n")
    path = f"{project}/.venv/bin:{sealed.variables['PATH']}"
    sealed.export(PATH=path, VIRTUAL_ENV=f"{project}/.venv", SHELL="/bin/bash")
    wait = "for i in $(seq 90); do test -e npx -a -e uvx && break; sleep 0.1; done"
    harness = DriverHarness(CliUnderTest(cli), sealed)

    async with harness.running() as live:
        await live.turn(f"[[bash: printenv PATH VIRTUAL_ENV > seen]] {f'[[bash: {wait}]]' * 4}")
        assert harness.model.was_told(f"write only in your working folder ({project})")
        assert harness.model.was_told(OWN_RULE)
        reader = live.agent.derive(permission=Permission(local=PermissionKind.READ))
        await live.turn("Hello.", by=reader)
        assert harness.model.was_told("write only in temporary folders")

    assert {"npx", "uvx"} <= {one.name for one in project.iterdir()}
    seen_path, seen_venv = (project / "seen").read_text().splitlines()
    # A CLI may put a folder of its own helpers first.
    before, found, _ = seen_path.partition(path)
    assert found
    assert all("codex" in Path(one).name or "arg0" in one for one in before.split(":") if one)
    assert seen_venv == f"{project}/.venv"
    warnings = warnings_of(harness)
    assert len([one for one in warnings if "MCP server 'broken' did not start" in one]) == 1
    assert not [one for one in warnings if "'from_" in one]
    has_sandbox = cli in ("claude", "codex", "qwen")
    assert len([one for one in warnings if "own sandbox" in one]) == has_sandbox
