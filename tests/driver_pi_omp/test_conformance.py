import json
import shutil
from functools import partial

import pytest

from hmz_testkit.conformance import CliUnderTest, DriverSuite, tool

# The user's own extension: it notifies of one command, and lets a shell command block a prompt.
EXTENSION = """
import { spawnSync } from "node:child_process";
export default function (pi) {
  pi.on("tool_call", ({ input }, ctx) => {
    if (input.command === "echo notify") ctx.ui.notify("Look here.", "info");
  });
  pi.on("input", ({ text }, ctx) => {
    const { status, stderr } = spawnSync("sh", ["-c", HOOK], { input: text, encoding: "utf8" });
    if (status !== 2) return;
    ctx.ui.notify(stderr, "error");
    return { action: "handled", handled: true };
  });
}
"""


def add_extension(folder, hook="true"):
    (folder / "extensions").mkdir(exist_ok=True)
    (folder / "extensions/mine.js").write_text(EXTENSION.replace("HOOK", json.dumps(hook)))


def change(settings, **values):
    settings.write_text(json.dumps(json.loads(settings.read_text()) | values))


def enable_images(models):
    models.write_text(models.read_text().replace('["text"]', '["text", "image"]'))


def describe(name, folder, models, settings, request, **own):
    # Two short prompts: neither CLI compacts while the whole history counts as recent. pi would
    # then also compact after a truncated answer, which the scripted model does not count as served.
    if name == "omp" or "compacted" in request.node.name:
        change(folder / settings, compaction={"keepRecentTokens": 11})
    if "notification" in request.node.name:
        add_extension(folder)
    return CliUnderTest(
        name,
        write=lambda path, line: tool("write", path=str(path), content=line),
        ask=lambda question, options: tool("ask_user", question=question, options=options),
        notify="[[bash: echo notify]]",
        concurrent_turns=2,
        reports_failed_tools=True,
        delete_transcripts=partial(shutil.rmtree, folder / "sessions"),
        enable_images=partial(enable_images, folder / models),
        marks_truncation=True,
        takes_any_prompt=True,
        avoids_proxy=True,
        compacts=True,
        **own,
    )


@pytest.mark.real("pi")
class TestPi(DriverSuite):
    @pytest.fixture
    def cli(self, sealed, request):
        folder = sealed.home / ".pi/agent"
        return describe(
            "pi",
            folder,
            "models.json",
            "settings.json",
            request,
            add_prompt_hook=partial(add_extension, folder),
            mcp_tool=lambda server, name: f"mcp__{server}__{name}".replace("-", "_"),
        )


@pytest.mark.real("omp")
class TestOmp(DriverSuite):
    @pytest.fixture
    def cli(self, sealed, request):
        return describe(
            "omp",
            sealed.home / ".omp/agent",
            "models.yml",
            "config.yml",
            request,
            subagent=lambda task: tool(
                "task", context="None.", tasks=[{"agent": "task", "name": "Help", "task": task}]
            ),
            shorten_mcp_timeouts=partial(sealed.export, OMP_MCP_TIMEOUT_MS="1000"),
        )
