"""Turning what a driver reports into charges, hook calls and events."""

import asyncio
import shlex
from collections.abc import Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from hmz.engine._agent_grant import AgentGrant
from hmz.engine._config import EngineConfig
from hmz.engine._deny import denial, tool_denial
from hmz.engine._ledger import Ledger
from hmz.engine._pricing import Pricing
from hmz.engine._reporter import Reporter
from hmz.engine._sessions import SessionState
from hmz.engine._tool_runner import ToolRunner, completed
from hmz.engine._toolbox import NO_TURN
from hmz.engine._turn_events import TurnEventEmitter
from hmz.flows import HarnessKilled, HookKind, InputError
from hmz.plugins import (
    TOOL_SERVER,
    TURN_STOPPED,
    Answer,
    Completed,
    Level,
    Person,
    Question,
    Spend,
    ToolResult,
    suggest,
)

# A driver need not wait for these hooks, since their results change nothing.
_OBSERVING_HOOKS = (HookKind.NOTIFICATION, HookKind.SUBAGENT_START, HookKind.SUBAGENT_STOP)
# The outcome of a hook that failed, was cancelled, or was due after its turn had ended.
_NO_RESULT = False
# Silence is counted in checks, not by the clock, so that time spent suspended counts as one.
_SILENCE_CHECKS = 20
_OWN_TOOL_PREFIX = f"mcp__{TOOL_SERVER}__"
# As a shell has them.
_NOT_ALLOWED, _NOT_FOUND = 126, 127


class AbortableTurn(Protocol):
    @property
    def is_over(self) -> bool: ...
    def abort(self, error: BaseException) -> None: ...


class Listener:
    """Implements `TurnListener` for one attempt at one prompt.

    It aborts the turn if the CLI shows no activity for `config.silence` seconds.
    """

    def __init__(
        self,
        turn: AbortableTurn,
        grant: AgentGrant,
        session: SessionState,
        *,
        tool_runner: ToolRunner,
        ledger: Ledger,
        events: TurnEventEmitter,
        pricing: Pricing,
        reporter: Reporter,
        person: Person | None,
        config: EngineConfig,
    ) -> None:
        self._turn = turn
        self._role = grant.role
        self._hooks = grant.hooks
        self._session = session
        self._tool_runner = tool_runner
        self._is_closed = False
        self.ledger = ledger
        self._events = events
        self._pricing = pricing
        self._reporter = reporter
        self._person = person
        self._silence = config.silence
        self._deny = config.deny
        self._refusal_reasons: set[str] = set()
        self._last_message = ""
        self._running_hooks: dict[asyncio.Task[Any], HookKind] = {}
        self._silent_checks = self._waiting_requests = 0
        self.is_metered = False
        """Whether a meter bills the conversation, so that the driver's reports must not."""
        self._schedule_silence_check()

    # Called by the turn.

    async def complete(self, answer: Answer) -> None:
        """Emit the answer if the driver has not, and wait for the hooks that only observe."""
        if answer.text != self._last_message:
            self.said(answer.text)
        self._events.cut_short = answer.cut_short
        if answer.cut_short:
            self.notice(f"the answer is unfinished: {answer.cut_short}", "warning")
        observing = [task for task, kind in self._running_hooks.items() if kind in _OBSERVING_HOOKS]
        if observing:
            await asyncio.wait(observing)

    def close(self) -> None:
        """End the attempt. Usage that is reported later still counts."""
        self._is_closed = True
        self._silence_timer.cancel()
        self._tool_runner.close()
        for task in self._running_hooks:
            task.cancel()

    # Called by the session's hooks and its meter.

    def charge(self, spend: Spend) -> None:
        self.alive()
        cost = self._pricing.price(spend)
        self._session.cost += cost or 0
        self._session.output_tokens += spend.output_tokens
        self.ledger.charge(cost or 0, spend.output_tokens)
        self._events.spent(spend, cost)
        if cost is None:
            self._handle_unpriced(spend.model)

    def abort(self, error: BaseException) -> None:
        self._turn.abort(error)

    @contextmanager
    def waiting_for_budget(self) -> Iterator[None]:
        self._waiting_requests += 1
        try:
            yield
        finally:
            self._waiting_requests -= 1

    # Called by the driver. `TurnListener` documents these.

    def alive(self) -> None:
        self._silent_checks = 0

    def saying(self, delta: str) -> None:
        self.alive()
        self._events.saying(delta)

    def said(self, text: str) -> None:
        self.alive()
        self._last_message = text
        if text:
            self._session.mark_has_history()
            self._events.said(text)

    def tool_called(self, id: str, tool: str, input: Mapping[str, Any]) -> None:
        self.alive()
        self._session.mark_has_history()
        self._events.tool_called(id, self._own_name(tool) or tool, input)

    def tool_finished(self, id: str, output: str, *, failed: bool = False) -> None:
        self.alive()
        # A CLI gives its model our reason as the tool's output. Hooks are not told the call's id.
        refused = failed and any(reason in output for reason in self._refusal_reasons)
        self._events.tool_finished(id, output, failed, refused)

    def spent(self, spend: Spend) -> None:
        self.alive()
        if not self.is_metered:
            self.charge(spend)

    def round_ended(self) -> None:
        self.alive()
        if error := self.ledger.exceeded():
            self._turn.abort(error)

    def notice(self, text: str, level: Level = "info") -> None:
        self.alive()
        self._reporter.notify(f"{self._role.name}: {text}", level)

    def has_hook(self, kind: HookKind) -> bool:
        return (
            kind in self._hooks
            or (kind is HookKind.ASK_USER and self._asks_person)
            or (kind is HookKind.PRE_TOOL_USE and bool(self._deny))
        )

    hears = has_hook  # Its released name.

    async def before_tool(self, tool: str, input: Mapping[str, Any]) -> str | None:
        # The hooks are asked about the flow's own tools in `call_tool`, which no CLI can skip.
        if self._own_name(tool):
            return self._refusal_reason(None, is_refused=False)
        if tool == "Bash" and (reason := denial(self._deny, input)):
            return self._refuse(reason)
        if tool.startswith("mcp__") and (reason := tool_denial(self._deny, tool)):
            return self._refuse(reason)
        return await self._ask_before_tool(tool, input)

    async def permission(self, tool: str, input: Mapping[str, Any]) -> str | None:
        if self._own_name(tool):
            return self._refusal_reason(None, is_refused=False)
        return await self._ask_permission(tool, input)

    async def call_tool(self, name: str, input: Mapping[str, Any]) -> ToolResult:
        tools = self._session.tools
        if self._is_closed:
            return ToolResult(NO_TURN, failed=True)
        if name not in tools:
            return ToolResult(f"There is no tool {name!r}: {suggest(name, tools)}", failed=True)
        denied = tool_denial(self._deny, name) or denial(self._deny, input)
        if reason := (
            (denied and self._refuse(denied))
            or await self._ask_before_tool(name, input)
            or await self._ask_permission(name, input)
        ):
            return ToolResult(reason, failed=True)
        return await self._tool_runner.call_tool(tools[name], input)

    async def run_cli(self, argv: Sequence[str]) -> Completed:
        name, *words = argv
        if self._is_closed:
            return completed(1, NO_TURN)
        if name not in self._session.clis:
            return completed(_NOT_FOUND, f"{name}: command not found")
        # The hooks saw the shell line, but a script may have run the program.
        if reason := denial(self._deny, {"command": shlex.join(argv)}):
            return completed(_NOT_ALLOWED, self._refuse(reason))
        return await self._tool_runner.run_cli(self._session.clis[name], words)

    async def ask(self, question: str, options: Sequence[str] = ()) -> str | None:
        answer: str | None = None
        if HookKind.ASK_USER in self._hooks:
            result = await self._fire(HookKind.ASK_USER, question=question, options=tuple(options))
            answer = result.answer if result else None
        elif self._asks_person and self._person:
            asked = Question(prompt=question, role=self._role.name, options=tuple(options))
            reply = await self._wait_for(HookKind.ASK_USER, self._person.ask(asked))
            answer = str(reply) if reply else None
        self._events.asked(question, answer)
        return answer

    async def notify(self, message: str) -> None:
        await self._fire(HookKind.NOTIFICATION, message=message)

    async def subagent_started(self, subagent: str, task: str) -> None:
        await self._fire(HookKind.SUBAGENT_START, subagent=subagent, task=task)

    async def subagent_stopped(self, subagent: str, said: str) -> None:
        await self._fire(HookKind.SUBAGENT_STOP, subagent=subagent, said=said)

    @property
    def _asks_person(self) -> bool:
        return self._role.cls._asks_person and not (self._person is None or self._person.away)

    def _own_name(self, tool: str) -> str | None:
        """Return the flow's name for a tool that the CLI has from hmz's server, or else None."""
        if not tool.startswith(_OWN_TOOL_PREFIX):
            return None
        name, tools = tool.removeprefix(_OWN_TOOL_PREFIX), self._session.tools
        # Some CLIs write a dash as an underscore.
        return name if name in tools else {one.replace("-", "_"): one for one in tools}.get(name)

    async def _ask_before_tool(self, tool: str, input: Mapping[str, Any]) -> str | None:
        result = await self._fire(HookKind.PRE_TOOL_USE, tool=tool, input=input)
        return self._refusal_reason(result, is_refused=bool(result and result.block))

    async def _ask_permission(self, tool: str, input: Mapping[str, Any]) -> str | None:
        result = await self._fire(HookKind.PERMISSION_REQUEST, tool=tool, input=input)
        return self._refusal_reason(result, is_refused=bool(result and not result.allow))

    def _refusal_reason(self, result: Any, *, is_refused: bool) -> str | None:
        if self._turn.is_over or result is _NO_RESULT:
            return TURN_STOPPED
        return self._refuse(result.reason or "The flow refused this.") if is_refused else None

    def _refuse(self, reason: str) -> str:
        self._refusal_reasons.add(reason.strip())
        return reason

    async def _fire(self, kind: HookKind, **fields: object) -> Any:
        """Return the hook's result, None if no hook is registered, or `_NO_RESULT`."""
        self.alive()
        if kind not in self._hooks:
            return None
        return await self._wait_for(
            kind, self._hooks.fire(kind, self._session.public_session, **fields)
        )

    async def _wait_for(self, kind: HookKind, hook: Coroutine[Any, Any, Any]) -> Any:
        if self._turn.is_over:
            hook.close()
            return _NO_RESULT
        task = asyncio.create_task(hook)
        self._running_hooks[task] = kind
        task.add_done_callback(self._on_hook_done)
        try:
            await asyncio.wait([task])
        finally:
            if kind not in _OBSERVING_HOOKS:
                task.cancel()
        return _NO_RESULT if task.cancelled() or task.exception() else task.result()

    def _on_hook_done(self, task: asyncio.Task[Any]) -> None:
        del self._running_hooks[task]
        self.alive()
        if not task.cancelled() and (error := task.exception()):
            self._turn.abort(error)

    def _schedule_silence_check(self) -> None:
        self._silence_timer = asyncio.get_running_loop().call_later(
            self._silence / _SILENCE_CHECKS, self._check_silence
        )

    def _check_silence(self) -> None:
        # A CLI that is waiting for a hook, a flow's tool or the budget has nothing to say.
        is_waiting = self._running_hooks or self._tool_runner.running or self._waiting_requests
        self._silent_checks = 0 if is_waiting else self._silent_checks + 1
        if self._silent_checks <= _SILENCE_CHECKS:
            self._schedule_silence_check()
            return
        self._turn.abort(
            HarnessKilled(
                f"{self._session.spec.driver.name} was silent for {self._silence:g}s: if its "
                f"commands take that long, raise `silence` in {self._pricing.settings_file}"
            )
        )

    def _handle_unpriced(self, model: str) -> None:
        agent = self._session.spec
        try:
            self._pricing.check_unpriced(self.ledger, agent, model)
        except InputError as error:
            self._turn.abort(error)
        else:
            self._reporter.warn_once(self._pricing.unpriced_warning(model or str(agent)))
