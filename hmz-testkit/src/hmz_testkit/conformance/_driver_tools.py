"""Driver tests: a role's own tools, programs, MCP servers, instructions and images."""

import asyncio
import json
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import pytest
from pydantic import BaseModel, Field

from hmz import flows
from hmz.flows import Cli, CliCommand, ImagesAgentMixin, McpServer, Tool, ToolsAgentMixin
from hmz.plugins import TOOL_SERVER, Image, events
from hmz_testkit.conformance._harness import DriverHarness, spy_hook
from hmz_testkit.conformance._one_tool_server import FIELD, PASSWORD_NAME, serve_http
from hmz_testkit.conformance._running_flow import skip_undeclared
from hmz_testkit.sealed._clis import KNOWN_CLIS

_INSTRUCTIONS = "Always speak as a walrus would."
_CLAMS_FIELD = "How many clams to weigh."
_SECRET = "open-sesame-$HOME-4711"
_SERVER = (sys.executable, str(Path(__file__).with_name("_one_tool_server.py")))
# 200 pixels a side, because omp enlarges anything smaller.
_RED_SQUARE = bytes.fromhex(
    "89504e470d0a1a0a0000000d49484452000000c8000000c8010300000097963cdd00000003504c54"
    "45ff000019e209370000001c4944415478daedc18100000000c3a0f9535fe1005501000000007c06"
    "14500001c45ae62b0000000049454e44ae426082"
)
# Longer than the limit that `shorten_mcp_timeouts` sets.
_SLOW_TOOL_SECONDS = 1.5


class _Interrupted(Exception):
    """Leaves a run unfinished, so that it can be resumed."""


class _Clams(BaseModel):
    count: int = Field(description=_CLAMS_FIELD)


def _weigh(clams: _Clams) -> str:
    if clams.count == 13:
        raise ValueError("the scale is superstitious")
    return f"They weigh {clams.count * 7} grams."


_WEIGH = Tool("weigh-clams", "Weighs clams.", _weigh, _Clams)
_SCALE = Cli("scale", "A scale.", [CliCommand("weigh", "Weighs clams.", _weigh, _Clams)])


def _call(harness: DriverHarness, name: str, on: str = TOOL_SERVER, **arguments: object) -> str:
    return harness.cli.call_mcp_tool(harness.cli.mcp_tool(on, name), **arguments)


def _files_with(text: str, folder: Path) -> list[Path]:
    files = [path for path in folder.rglob("*") if path.is_file()]
    return [path for path in files if text.encode() in path.read_bytes()]


class ToolTests:
    async def test_a_roles_tools_answer_the_model_under_the_hooks(
        self, harness: DriverHarness
    ) -> None:
        """Its tool may also take another role's turn, for longer than the CLI would wait."""
        harness.needs(ToolsAgentMixin)
        if harness.cli.shorten_mcp_timeouts:
            harness.cli.shorten_mcp_timeouts()
        asked: list[tuple[str, Any]] = []

        async def consult(*, agents: Any) -> str:
            """Asks a colleague."""
            if harness.cli.shorten_mcp_timeouts:
                await asyncio.sleep(_SLOW_TOOL_SECONDS)
            plain = agents["plain"]
            said = await plain.run("[[say: fine]]", session=await plain.spawn())
            return f"The colleague says {said}."

        async def guard(params: flows.PreToolUseHookParams) -> flows.PreToolUseHookResult:
            asked.append((params.tool, params.input.get("count")))
            return flows.PreToolUseHookResult(block=asked[-1][1] == 99, reason="Too many clams.")

        counts = (3, 13, 99)
        async with harness.running(attributes={"_tools": (_WEIGH, consult)}) as live:
            live.agent.on_pre_tool_use(guard)
            await live.turn("Hello.")
            assert harness.model.was_told(_CLAMS_FIELD), "the model was not sent the tool's schema"
            steps = [_call(harness, _WEIGH.name, count=count) for count in (*counts, "many")]
            await live.turn(" ".join([*steps, _call(harness, "consult")]))
        for text in ("21 grams", "superstitious", "Too many clams.", "colleague says fine"):
            assert harness.model.was_told(text), text
        # A CLI may refuse bad arguments by itself.
        expected = [*((_WEIGH.name, count) for count in counts), ("consult", None)]
        assert [one for one in asked if one[1] != "many"] == expected
        called, finished = harness.seen(events.ToolCalled), harness.seen(events.ToolFinished)
        assert [one.tool for one in called] == [*[_WEIGH.name] * 4, "consult"]
        assert [one.failed for one in finished] == [False, True, True, True, False]
        assert [one.refused for one in finished] == [False, False, True, False, False]

    async def test_what_a_role_is_given_reaches_only_it_after_fork_and_resume_too(
        self, harness: DriverHarness, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        """None of it is written to the checkout, and no secret to a record or a command line."""
        harness.needs(ToolsAgentMixin, "instructions")
        monkeypatch.setenv("HMZ_DEBUG", "1")
        attributes = {
            "_tools": (_WEIGH,),
            "_clis": (_SCALE,),
            "_instructions": _INSTRUCTIONS,
            "_mcp_servers": {"zoo": McpServer(_SERVER, {PASSWORD_NAME: _SECRET})},
        }
        told = harness.model.was_told

        async def use_all(live: Any, session: flows.Session, count: int) -> None:
            gate = _call(harness, "open", on="zoo", gate="north")
            program = f"[[bash: scale weigh --count {count + 1}]]"
            await live.turn(f"{_call(harness, _WEIGH.name, count=count)} {program} {gate}", session)
            assert told(f"weigh {count * 7} grams")
            assert told(f"weigh {count * 7 + 7} grams")
            assert told(f"Say {_SECRET}.")
            assert told(_INSTRUCTIONS)
            assert not harness.seen(events.ToolFinished)[-1].failed
            assert harness.seen(events.ToolCalled)[-1].tool == "mcp__zoo__open"

        with suppress(_Interrupted):
            async with harness.running(attributes=attributes) as live:
                await live.turn("Hello.")
                assert told(FIELD), "the model was not sent the schema of the server's tool"
                await use_all(live, live.session, 10)
                for process in psutil.Process().children(recursive=True):
                    with suppress(psutil.Error):
                        assert _SECRET not in " ".join(process.cmdline())
                await live.turn("[[bash: scale weigh --count 1]]", await live.plain.spawn())
                assert not any(map(told, (_CLAMS_FIELD, _INSTRUCTIONS, FIELD, "7 grams")))
                if harness.declares("forks"):
                    await use_all(live, await live.agent.fork(live.session), 20)
                assert live.ctx.state is not None
                live.ctx.state["session"] = live.session
                raise _Interrupted
        if harness.declares("resumes"):
            async with harness.running(attributes=attributes, resume=True) as live:
                assert live.ctx.state is not None
                await use_all(live, live.ctx.state["session"], 30)
        assert not harness.sealed.run(
            "git", "status", "--porcelain", "--ignored", check=True
        ).stdout
        for name in (name for cli in KNOWN_CLIS.values() for name in cli.files):
            assert not re.search("zoo|walrus|client", (harness.sealed.home / name).read_text())
        assert _SECRET not in json.dumps([one.to_json() for one in harness.seen(events.Event)])
        assert _files_with("DEBUG hmz.wire", harness.sealed.hmz_home)
        assert not _files_with(_SECRET, harness.sealed.hmz_home)

    async def test_an_mcp_server_is_reached_by_url(self, harness: DriverHarness) -> None:
        harness.needs(ToolsAgentMixin, "program")
        asked: list[Any] = []
        with serve_http() as url:
            servers = {"far-zoo": McpServer(url=url, headers={PASSWORD_NAME: _SECRET})}
            async with harness.running(attributes={"_mcp_servers": servers}) as live:
                live.agent.on_pre_tool_use(spy_hook(asked))
                await live.turn(_call(harness, "open", on="far-zoo", gate="north"))
        assert harness.model.was_told(f"Say {_SECRET}.")
        assert [(one.tool, one.input) for one in asked] == [
            ("mcp__far-zoo__open", {"gate": "north"})
        ]
        assert harness.seen(events.ToolFinished)[-1].output.count("[secret far-zoo.") == 1

    async def test_a_tool_is_cancelled_with_its_turn(self, harness: DriverHarness) -> None:
        harness.needs(ToolsAgentMixin)
        began, ended = asyncio.Event(), asyncio.Event()

        async def wait() -> None:
            """Waits for the tide."""
            began.set()
            try:
                await asyncio.Event().wait()
            finally:
                ended.set()

        async with harness.running(attributes={"_tools": (wait, _WEIGH)}) as live:
            turn = asyncio.create_task(live.turn(_call(harness, "wait")))
            turn.add_done_callback(lambda _: began.set())
            await began.wait()
            assert turn.cancel(), turn.result()
            await asyncio.wait([turn])
            assert ended.is_set()
            await live.turn(_call(harness, _WEIGH.name, count=2))
            assert harness.model.was_told("14 grams")

    async def test_a_turn_fails_if_a_roles_mcp_server_does_not_start(
        self, harness: DriverHarness
    ) -> None:
        harness.needs(ToolsAgentMixin)
        servers = {"closed": McpServer(["sh", "-c", "exit 1"])}
        async with harness.running(attributes={"_mcp_servers": servers}) as live:
            with pytest.raises(flows.HarnessUnrecoverable, match="MCP server 'closed'"):
                await live.turn("Hello.")
        assert harness.model.output_tokens == 0

    async def test_images_reach_the_model(self, harness: DriverHarness) -> None:
        harness.needs(ImagesAgentMixin)
        (harness.project / "shot.png").write_bytes(_RED_SQUARE)
        if harness.cli.enable_images:
            harness.cli.enable_images()
        async with harness.running() as live:
            assert await live.turn("[[say: red]]", images=["shot.png"]) == "red"
        assert harness.model.was_told(Image(_RED_SQUARE, "image/png").base64)

    async def test_an_image_that_would_be_dropped_is_an_error(self, harness: DriverHarness) -> None:
        harness.needs(ImagesAgentMixin)
        if not harness.cli.enable_images:
            skip_undeclared("enable_images")
        async with harness.running() as live:
            with pytest.raises(flows.UnsupportedOperation, match="would drop the images"):
                await live.turn("Look.", images=[_RED_SQUARE])
            assert harness.model.output_tokens == 0
            assert await live.turn("[[say: blind]]") == "blind"
