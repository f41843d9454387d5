import json
import shutil
from functools import partial

import pytest

from hmz_testkit.conformance import CliUnderTest, DriverSuite, tool

# A session is a process of 500 MB, and ten take a minute to start on two cores.
CONCURRENT_TURNS = 2
UNKNOWN_EVENT = {
    "jsonrpc": "2.0",
    "method": "session/update",
    "params": {"update": {"sessionUpdate": "never_seen"}},
}


def change(settings, **values):
    settings.write_text(json.dumps(json.loads(settings.read_text()) | values))


def enable_opencode_images(settings):
    providers = json.loads(settings.read_text())["provider"]
    modalities = {"input": ["text", "image"], "output": ["text"]}
    providers["scripted"]["models"]["scripted"] = {"modalities": modalities}
    change(settings, provider=providers)


def add_qwen_prompt_hook(settings, command):
    hooks = {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": command}]}]}
    change(settings, hooks=hooks)


def exceed_qwen_tool_limit(settings):
    values = json.loads(settings.read_text())
    values["model"]["maxToolCallsPerTurn"] = 2
    settings.write_text(json.dumps(values))
    return " ".join(f"[[bash: echo {number}]]" for number in range(4))


def use_xai_key(sealed):
    """Only xAI's own models can be routed."""
    (sealed.home / ".grok/config.toml").write_text(
        "[features]\ntelemetry = false\nremote_fetch = false\n"
    )
    sealed.export(XAI_API_KEY="the-users-own-key", GROK_XAI_API_BASE_URL=f"{sealed.model.url}/v1")


@pytest.mark.real("qwen")
class TestQwen(DriverSuite):
    @pytest.fixture
    def cli(self, sealed):
        home = sealed.home / ".qwen"
        return CliUnderTest(
            "qwen",
            write=lambda path, line: tool("write_file", file_path=str(path), content=line),
            subagent=lambda task: tool(
                "agent", description="help", prompt=task, run_in_background=False
            ),
            unknown_event=UNKNOWN_EVENT,
            concurrent_turns=CONCURRENT_TURNS,
            reports_failed_tools=True,
            add_prompt_hook=partial(add_qwen_prompt_hook, home / "settings.json"),
            trip_guard=partial(exceed_qwen_tool_limit, home / "settings.json"),
            delete_transcripts=partial(shutil.rmtree, home / "projects"),
            takes_any_prompt=True,
            avoids_proxy=True,
            shorten_mcp_timeouts=partial(sealed.export, QWEN_CODE_MCP_TOOL_IDLE_TIMEOUT_MS="1000"),
            enable_images=partial(change, home / "settings.json", model={"name": "qwen3-vl-plus"}),
        )


@pytest.mark.real("opencode")
class TestOpencode(DriverSuite):
    @pytest.fixture
    def cli(self, sealed):
        settings = sealed.home / ".config/opencode/opencode.json"
        return CliUnderTest(
            "opencode",
            write=lambda path, line: tool("write", filePath=str(path), content=line),
            subagent=lambda task: tool(
                "task", description="help", prompt=task, subagent_type="general"
            ),
            unknown_event=UNKNOWN_EVENT,
            concurrent_turns=CONCURRENT_TURNS,
            reports_failed_tools=True,
            delete_transcripts=partial(shutil.rmtree, sealed.home / ".local/share/opencode"),
            marks_truncation=True,
            compacts=True,
            mcp_tool="{}_{}".format,
            shorten_mcp_timeouts=partial(change, settings, experimental={"mcp_timeout": 1000}),
            enable_images=partial(enable_opencode_images, settings),
            takes_any_prompt=True,
            avoids_proxy=True,
        )


@pytest.mark.real("grok")
class TestGrok(DriverSuite):
    @pytest.fixture
    def cli(self, sealed, request):
        if "router" in request.fixturenames:
            use_xai_key(sealed)

        def ask(question, options):
            choices = [{"label": one, "description": one} for one in options]
            return tool("ask_user_question", questions=[{"question": question, "options": choices}])

        return CliUnderTest(
            "grok",
            write=lambda path, line: tool("write", file_path=str(path), content=line),
            ask=ask,
            subagent=lambda task: tool(
                "spawn_subagent", description=task, prompt=task, background=False
            ),
            unknown_event=UNKNOWN_EVENT,
            concurrent_turns=CONCURRENT_TURNS,
            reports_failed_tools=True,
            delete_transcripts=partial(shutil.rmtree, sealed.home / ".grok/sessions"),
            mcp_tool="{}__{}".format,
            call_mcp_tool=lambda name, **given: tool("use_tool", tool_name=name, tool_input=given),
            marks_truncation=True,
            takes_any_prompt=True,
            avoids_proxy=True,
        )


@pytest.mark.real("gemini")
class TestGemini(DriverSuite):
    @pytest.fixture
    def cli(self, sealed):
        return CliUnderTest(
            "gemini",
            write=lambda path, line: tool("write_file", file_path=str(path), content=line),
            unknown_event=UNKNOWN_EVENT,
            concurrent_turns=CONCURRENT_TURNS,
            reports_failed_tools=True,
            delete_transcripts=partial(shutil.rmtree, sealed.home / ".gemini/tmp"),
            marks_truncation=True,
            takes_any_prompt=True,
            avoids_proxy=True,
            mcp_tool="mcp_{}_{}".format,
        )
