"""The driver of the `fake` CLI, which runs a script one step at a time."""

import asyncio
import os
from collections import Counter
from dataclasses import replace

from hmz.flows import SessionLost
from hmz.plugins import (
    TOOL_SERVER,
    Answer,
    Conversation,
    Driver,
    Machine,
    Prompt,
    Services,
    SessionSetup,
    Spend,
    TurnListener,
    failure_for_status,
)
from hmz_driver_fake._replies import as_answer
from hmz_driver_fake._scripted import _demo_model
from hmz_driver_fake._scripted._mcp import McpClients
from hmz_driver_fake._scripted._steps import Step, has_steps, parse
from hmz_driver_fake._scripted._tools import ToolFailed, ToolRunner
from hmz_driver_fake._tool_hooks import run_tool_hooks
from hmz_driver_fake.plugin import _FAKE_CLI

# Made up, so that a budget in dollars has something to count.
_INPUT_TOKENS = 100
_INPUT_PRICE = 1e-6
_OUTPUT_PRICE = 1e-5


class ScriptedDriver(Driver):
    """Stores nothing: a conversation's remembered text is part of its id."""

    async def open(self, setup: SessionSetup, machine: Machine) -> Conversation:
        name, _, memory = (setup.resume or "").partition(":")
        if setup.resume is not None and not name.startswith("fake-"):
            raise SessionLost(f"the fake CLI has no conversation {setup.resume!r}")
        if setup.fork or not name:
            name = f"fake-{os.urandom(8).hex()}"
        return ScriptedConversation(name, memory, setup, machine, self.services)


class ScriptedConversation(Conversation):
    def __init__(
        self, name: str, memory: str, setup: SessionSetup, machine: Machine, services: Services
    ) -> None:
        self._name = name
        self._remember(memory)
        self._model = setup.model or "scripted"
        self._tools = ToolRunner(setup, machine)
        self._mcp = McpClients(setup, machine, services)
        self._failure_counts = Counter[tuple[str, int]]()
        """How often each step of a script has failed since a turn last answered."""
        self._pending_scripts: list[str] | None = None
        """The script to run next in this turn, which a steer replaces. None between turns."""
        self._is_truncated = False

    async def turn(self, prompt: Prompt, listener: TurnListener) -> Answer:
        is_demo = self._model == _demo_model.NAME
        script = _demo_model.script_for(prompt.text) if is_demo else prompt.text
        scripts = self._pending_scripts = [script]
        try:
            await self._mcp.connect()
            said = None
            while scripts:
                said = await self._run_script(scripts, listener)
                if prompt.command and not scripts and "UNMET" in (said or ""):
                    listener.round_ended()
                    scripts.append(script)
                    await asyncio.sleep(0)
        finally:
            self._pending_scripts = None
        self._failure_counts.clear()
        answer = as_answer(said, prompt.output_schema)
        listener.saying(answer.text)
        listener.said(answer.text)
        if self._is_truncated:
            return replace(answer, cut_short="it reached the output limit")
        return answer

    async def steer(self, text: str, *, queued: bool) -> bool:
        if not queued or self._pending_scripts is None:
            return False
        if has_steps(text):
            self._pending_scripts[:] = [text]
        return True

    async def aclose(self) -> None:
        await self._mcp.aclose()

    async def _run_script(self, scripts: list[str], listener: TurnListener) -> str | None:
        """Run the pending script until it ends or a steer replaces it, and return its answer."""
        script, said = scripts.pop(), None
        for number, step in enumerate(parse(script)):
            if step.sleep:
                await asyncio.sleep(step.sleep)
            if self._failure_counts[script, number] < step.failures:
                self._failure_counts[script, number] += 1
                fault = f"HTTP {step.status}" if step.status else "a broken connection"
                raise failure_for_status(step.status, f"scripted failure: {fault}")
            if step.overflows:
                self._remember("")
                listener.notice("fake compacted its full context")
            self._is_truncated = step.is_truncated
            cost = _INPUT_TOKENS * _INPUT_PRICE + step.tokens * _OUTPUT_PRICE
            listener.spent(
                Spend(
                    model=self._model,
                    input_tokens=_INPUT_TOKENS,
                    output_tokens=step.tokens,
                    cost=cost,
                )
            )
            if step.action != "say":
                # If that spend crossed a hard limit, the turn is cancelled before the step acts.
                await asyncio.sleep(0)
            said = await self._run_step(step, listener)
            if scripts:
                break
        return said

    async def _run_step(self, step: Step, listener: TurnListener) -> str | None:
        text = step.text or ""
        match step.action:
            case "say":
                return step.text
            case "recall":
                return self._memory
            case "remember":
                self._remember(text)
            case "tool":
                await self._use_tool(text, step, listener)
            case "notify":
                await listener.notify(text)
            case "ask":
                question, *options = (part.strip() for part in text.split("|"))
                self._remember(await listener.ask(question, options) or "")
            case "subagent":
                name, _, task = text.partition(" ")
                await listener.subagent_started(name, task)
                await listener.subagent_stopped(name, "ok")
        return None

    async def _use_tool(self, tool: str, step: Step, listener: TurnListener) -> None:
        if (own := f"mcp__{TOOL_SERVER}__{tool}") in self._mcp.tools:
            tool = own
        run = self._mcp.call if tool in self._mcp.tools else self._tools.run
        call = f"call-{os.urandom(8).hex()}"
        listener.tool_called(call, tool, step.input)
        try:
            if (refusal := await run_tool_hooks(tool, step.input, listener, _FAKE_CLI)) is not None:
                raise ToolFailed(refusal)
            listener.tool_finished(call, await run(tool, step.input))
        except ToolFailed as failure:
            listener.tool_finished(call, str(failure), failed=True)

    def _remember(self, memory: str) -> None:
        self._memory = memory
        self.id = f"{self._name}:{memory}" if memory else self._name
