"""Forks, and the restarts that a change of schema takes."""

import json
import shutil
from typing import Literal

import pytest
from pydantic import BaseModel, Field, RootModel

from hmz.flows import SessionError

pytestmark = pytest.mark.real


class Verdict(BaseModel):
    passed: bool


class Tree(BaseModel):
    branches: list["Tree"] = Field(description="Too long for a command line. " * 10_000)


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


class BeyondDraft7(BaseModel):
    pet: Cat | Dog = Field(discriminator="kind")
    pair: tuple[int, str]
    pattern: str = Field(pattern=r"(?P<first>a)\-b", json_schema_extra={"x-unit": "none"})


async def test_a_fork_has_the_history_of_its_moment_in_any_folder(claude, sealed):
    async def work(agent, parent, workspace):
        await agent.run("Remember the walrus.", session=parent)
        fork = await agent.fork(parent)
        await agent.run("Remember the narwhal.", session=parent)
        (sealed.project / "sub").mkdir()
        elsewhere = await workspace.derive_subdir(subdir="sub")
        await agent.run("The orca. [[bash: touch here]]", session=fork, env=elsewhere)
        await agent.run("And now?", session=parent)

    await claude(work)
    *_, forked, parent = sealed.model.agent_requests
    words = ("walrus", "narwhal", "The orca")
    assert [forked.mentions(word) for word in words] == [True, False, True]
    assert [parent.mentions(word) for word in words] == [True, True, False]
    assert (sealed.project / "sub" / "here").exists()
    assert sum(claude.seen("spent", "output_tokens")) == 50


async def test_a_session_whose_transcript_is_gone_says_so(claude, sealed):
    async def work(agent, session, workspace):
        await agent.run("Hello.", session=session)
        shutil.rmtree(sealed.home / ".claude" / "projects")
        with pytest.raises(SessionError, match="no transcript"):
            await agent.fork(session)

    await claude(work)


async def test_schemas_come_and_go_within_one_history_and_one_bill(claude, sealed):
    heard = []

    async def hear(params):
        heard.append(params.tool)

    async def work(agent, session, workspace):
        agent.on_pre_tool_use(hear)
        agent.on_permission_request(hear)
        await agent.run("Remember the walrus.", session=session)
        for given, expected in [
            ('{"passed": true}', Verdict(passed=True)),
            ('{"value": [1, 2]}', RootModel[list[int]]([1, 2])),
            ('{"branches": [{"branches": []}]}', Tree(branches=[Tree(branches=[])])),
        ]:
            prompt = f"[[tool: StructuredOutput {given}]]"
            answer = await agent.run(prompt, session=session, output_schema=type(expected))
            assert answer == expected
        assert await agent.run("[[say: plain]]", session=session) == "plain"

    await claude(work)
    last = sealed.model.agent_requests[-1]
    assert last.mentions("walrus")
    assert "StructuredOutput" not in last.tools
    assert heard == claude.seen("tool_called", "tool") == []
    assert sum(claude.seen("spent", "output_tokens")) == 10 * len(sealed.model.requests)


async def test_a_value_given_as_text_is_not_lost_to_the_reminder(claude):
    answer = await claude.ask('[[say: {"passed": false}]]', output_schema=Verdict)
    assert answer == Verdict(passed=False)


async def test_a_schema_that_the_cli_would_drop_still_reaches_the_model(claude, sealed):
    given = {"pet": {"kind": "dog"}, "pair": [1, "x"], "pattern": "a-b"}
    prompt = f"[[tool: StructuredOutput {json.dumps(given)}]]"
    assert await claude.ask(prompt, output_schema=BeyondDraft7) == BeyondDraft7(**given)
    [request] = sealed.model.agent_requests
    [tool] = [tool for tool in request.body["tools"] if tool["name"] == "StructuredOutput"]
    assert "prefixItems" in tool["input_schema"]["properties"]["pair"]["description"]
