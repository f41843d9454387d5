"""The engine's side of a `Session`: one history, and the driver's conversation that holds it."""

from __future__ import annotations

import asyncio
import itertools
import threading
import weakref
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Protocol

from hmz._utils.tasks import run_shielded
from hmz._utils.text import well_formed
from hmz.engine._agent_grant import AgentGrant
from hmz.engine._config import EngineConfig
from hmz.engine._fences import build_fence, check_fence
from hmz.engine._instances import Drivers
from hmz.engine._instructions import describe_fence
from hmz.engine._meters import BilledTurn, SessionMeter
from hmz.engine._reporter import Reporter
from hmz.engine._scope import CallScope
from hmz.engine._session_setups import SessionSetups
from hmz.engine._toolbox import Toolbox, ToolCaller
from hmz.engine._turn_queue import TurnQueue
from hmz.flows import (
    Agent,
    Cli,
    FlowCancelled,
    HookKind,
    Session,
    SessionError,
    SessionLost,
    SteeringAgentMixin,
    Tool,
    UnsupportedOperation,
    Usage,
)
from hmz.plugins import (
    Conversation,
    Machine,
    Services,
    SessionOpening,
    SessionSetup,
    Spend,
    Workspace,
    events,
)


def machine_name(workspace: Workspace) -> str:
    """Return a name for the workspace's machine that stays the same when the run is resumed."""
    is_here = workspace.is_local and not workspace.is_isolated
    return "" if is_here else f"{workspace.backend}@{workspace.provider}"


class ActiveTurn(Protocol):
    async def steer(self, text: str, queued: bool) -> None: ...
    def abort(self, error: BaseException) -> None: ...
    async def abort_and_wait(self, error: BaseException) -> None: ...


class SessionListener(ToolCaller, BilledTurn, Protocol):
    pass


class SessionRegistry(dict[int, "SessionState"]):
    """A run's open sessions, by number."""

    def __init__(self, first_number: int) -> None:
        self._numbers = itertools.count(first_number)

    def add(self, session: SessionState) -> int:
        number = next(self._numbers)
        self[number] = session
        return number


class SessionState:
    """Implements `SessionHandle`. It closes when the flow drops its `Session`."""

    def __init__(
        self,
        agent: Agent,
        grant: AgentGrant,
        scope: CallScope,
        *,
        label: str,
        workspace: Workspace,
        registry: SessionRegistry,
        queue: TurnQueue,
        drivers: Drivers,
        setups: SessionSetups,
        config: EngineConfig,
        services: Services,
        reporter: Reporter,
    ) -> None:
        self.grant = grant
        """The grant of the agent that spawned it."""
        self.scope = scope
        self.label = label
        self.spec = grant.spec
        """The agent that takes its turns. A fallback replaces it."""
        self.workspace = workspace
        self.number = 0
        """Zero until its first turn."""
        self.conversation: Conversation | None = None
        self.conversation_id: str | None = None
        self.has_history = False
        self.start_context: str | None = None
        """The session-start hook's `context`. None until the first turn has run that hook."""
        self.turn: ActiveTurn | None = None
        self.listener: SessionListener | None = None
        """The listener of the current or latest attempt at a prompt."""
        self.meter: SessionMeter | None = None
        """Bills the conversation, if one of the session hooks sees its model requests."""
        self.tools: dict[str, Tool] = {}
        self.clis: dict[str, Cli] = {}
        self.seconds = self.cost = 0.0
        self.output_tokens = 0
        self.on_change: Callable[[], None] | None = None
        """Called when the copy of this session in `ctx.state` needs saving again."""
        self.is_closed = False
        self._agent = agent
        self._registry = registry
        self._queue = queue
        self._drivers = drivers
        self._setups = setups
        self._toolbox: Toolbox | None = None
        self._cleanups = AsyncExitStack()
        self._early_spend: list[Spend] = []
        self._config = config
        self._services = services
        self._reporter = reporter
        self._opened_with: object = None
        self._public_session: Callable[[], Session | None] = lambda: None
        self._closing: asyncio.Task[None] | None = None
        self._closing_conversation: asyncio.Task[None] | None = None
        self._thread = threading.get_ident()

    @property
    def usage(self) -> Usage:
        return Usage(
            duration=timedelta(seconds=self.seconds),
            cost=round(self.cost, 12),
            output_tokens=self.output_tokens,
        )

    def public_session(self) -> Session:
        """Return the flow's `Session`, or a new one for a hook if the flow has dropped it."""
        session = self._public_session()
        if session is None:
            session = Session(self._agent, self)
            self._public_session = weakref.ref(session, self._on_dropped)
        return session

    def register(self) -> None:
        """Number the session and emit `SessionOpened`, unless that has been done."""
        if self.number:
            return
        self.number = self._registry.add(self)
        self.scope.sessions.add(self)
        self._reporter.emit(
            events.SessionOpened(
                session=self.number,
                call=self.scope.number,
                role=self.grant.role.name,
                agent=str(self.spec),
                label=self.label,
            )
        )

    async def open(
        self, grant: AgentGrant, workspace: Workspace, *, fork_of: str | None = None
    ) -> Conversation:
        """Return the conversation, closing and resuming it if its setup or machine has changed."""
        setup = self._setup(grant, workspace)
        wanted = (self.spec, workspace.machine, setup)
        if self.conversation is not None and self._opened_with == wanted and self._has_tools:
            return self.conversation
        self.register()
        resume = self._id_to_resume(workspace)
        await self.close_conversation()
        if fork_of or resume:
            setup = replace(setup, resume=fork_of or resume, fork=fork_of is not None)
        try:
            self.conversation = await self._open_conversation(setup, workspace.machine)
        except SessionError as error:
            # A driver written before `SessionLost` existed raises its base.
            if resume and not isinstance(error, SessionLost):
                raise SessionLost(*error.args) from error
            raise
        self.workspace, self._opened_with = workspace, wanted
        self.save_id()
        return self.conversation

    async def copy_from(self, source: SessionState) -> None:
        """Become a fork of `source` as it is now."""
        self.spec, self.workspace = source.spec, source.workspace
        if not self.spec.driver.forks:
            raise UnsupportedOperation(f"{self.spec.driver.name} cannot fork a session")
        if source.conversation_id is not None:
            await self.open(self.grant, self.workspace, fork_of=source.conversation_id)
            self.has_history = source.has_history

    def set_turn(self, turn: ActiveTurn | None) -> None:
        """Begin a turn, or with None end it."""
        self.turn = turn
        can_close = self.conversation is not None and self.spec.driver.resumes
        self._queue.set_idle(self, turn is None and can_close and not self.is_closed)

    def report_early_spend(self) -> None:
        """Charge what session hooks reported before there was a turn to charge it to."""
        while self._early_spend and self.listener is not None:
            self.listener.charge(self._early_spend.pop(0))

    def forget_history(self) -> None:
        """Make the next turn start a new conversation, in this run or a resumption of it."""
        self.has_history, self.conversation_id, self.start_context = False, None, None
        self.save_id()

    def mark_has_history(self) -> None:
        """Call this on the agent's first action, since hmz may be killed before the turn ends."""
        if not self.has_history:
            self.has_history = True
            self.save_id()

    def save_id(self) -> None:
        """Keep the conversation's current id, here and in `ctx.state`."""
        if self.conversation is not None:
            self.conversation_id = self.conversation.id or self.conversation_id
        if self.on_change is not None:
            self.on_change()

    async def steer(self, prompt: str, queued: bool) -> None:
        if SteeringAgentMixin not in self.spec.driver.mixins:
            raise UnsupportedOperation(f"{self.spec.driver.name} cannot be steered")
        if self.turn is None:
            # Let a turn begin whose task was only just created.
            await asyncio.sleep(0)
        if self.turn is None:
            raise SessionError("there is no turn to steer: this session is between turns")
        await self.turn.steer(prompt, queued)

    async def close_conversation(self) -> None:
        """Close the conversation and keep its id. If this is cancelled, the closing continues."""
        if self.conversation is not None:
            conversation, self.conversation = self.conversation, None
            closing = self._close_or_warn(conversation, self._cleanups)
            self._closing_conversation = self._services.spawn(closing)
        if self._closing_conversation is not None:
            await asyncio.wait([self._closing_conversation])
            self._closing_conversation = None

    def close_soon(self) -> asyncio.Task[None] | None:
        """Start closing the session, and return that task. None if it never took a turn."""
        if self._closing is None and self.number:
            self._closing = self._services.spawn(self._close())
        return self._closing

    @property
    def _has_tools(self) -> bool:
        """False if the open conversation can no longer reach its tools or programs."""
        toolbox = self._toolbox
        if toolbox is None:
            return True
        return toolbox.is_open and not (toolbox.has_lost_client and self.spec.driver.resumes)

    async def _open_conversation(self, setup: SessionSetup, machine: Machine) -> Conversation:
        cleanups = self._cleanups = AsyncExitStack()
        driver, self.meter = self._drivers.get(self.spec), None
        opening = SessionOpening(
            session=self.number,
            role=self.grant.role,
            harness=self.spec.driver.name,
            account=self.spec.account,
            machine=machine,
            provider=lambda setup: driver.find_provider(setup, machine),
            spent=self._report_spend,
            start_metering=self._start_metering,
            at_close=cleanups.push_async_callback,
            host_refused=partial(self._setups.network.report_refusal, self.grant.role.name),
        )
        try:
            setup, self._toolbox = await self._setups.complete(
                setup, opening, self.spec.driver, lambda: self.listener
            )
            self.tools = {tool.name: tool for tool in setup.tools}
            self.clis = {cli.name: cli for cli in setup.clis}
            return await driver.open(setup, machine)
        except BaseException:
            await run_shielded(self._clean_up(cleanups))
            raise

    def _start_metering(self) -> SessionMeter:
        if self.meter is not None:
            raise UnsupportedOperation("two plugins meter this session: turn one of them off")
        self.meter = self._setups.new_meter(self.spec, lambda: self.listener)
        return self.meter

    def _report_spend(self, spend: Spend) -> None:
        self._early_spend.append(spend)
        self.report_early_spend()

    def _setup(self, grant: AgentGrant, workspace: Workspace) -> SessionSetup:
        role, driver = grant.role.name, self.spec.driver
        check_fence(role, grant.permission, workspace.machine, self._config, self._reporter)
        if grant.skills and not driver.skills:
            self._reporter.warn_once(f"{driver.name} takes no skills: {role!r} runs without them")
        fence = build_fence(
            grant.role, grant.permission, grant.hosts, workspace.workdir, self._config
        )
        instructions = (
            well_formed(grant.role.instructions),
            describe_fence(fence, workspace.machine),
        )
        return SessionSetup(
            fence=fence,
            hosts=grant.hosts,
            instructions="\n\n".join(filter(None, instructions)),
            tools=grant.role.tools,
            clis=grant.role.clis,
            mcp_servers=grant.role.mcp_servers,
            model=self.spec.model,
            effort=self.spec.effort,
            skills=tuple(grant.skills.values()),
            variables={**self.spec.variables_on(workspace.machine), **workspace.variables},
        )

    def _id_to_resume(self, workspace: Workspace) -> str | None:
        if not self.has_history:
            return None
        driver = self.spec.driver
        if machine_name(workspace) != machine_name(self.workspace):
            raise UnsupportedOperation("a session cannot move to another machine: spawn one there")
        if not driver.resumes or self.conversation_id is None:
            raise UnsupportedOperation(
                f"{driver.name} cannot resume a session in another folder, under another "
                "permission or after its process has ended: spawn a new one"
            )
        return self.conversation_id

    def _on_dropped(self, _: object) -> None:
        # The garbage collector can call this on any thread, and after the run has ended.
        if threading.get_ident() == self._thread and self.scope.loop.is_running():
            self.close_soon()
        else:
            with suppress(RuntimeError):
                self.scope.loop.call_soon_threadsafe(self.close_soon)

    async def _close(self) -> None:
        self.is_closed = True
        self._queue.set_idle(self, False)
        hooks = self.grant.hooks
        try:
            if self.turn is not None:
                await self.turn.abort_and_wait(FlowCancelled(f"{self.scope.label} has ended"))
            if HookKind.SESSION_END in hooks:
                await self.scope.run_end_hook(hooks.fire(HookKind.SESSION_END, self.public_session))
            # Close it in this task, so that a loop's last session closes before its next opens.
            if (conversation := self.conversation) is not None:
                self.conversation = None
                await self._close_or_warn(conversation, self._cleanups)
            await self.close_conversation()
        finally:
            self.scope.sessions.discard(self)
            del self._registry[self.number]
            self._reporter.emit(events.SessionClosed(session=self.number))

    async def _close_or_warn(self, conversation: Conversation, cleanups: AsyncExitStack) -> None:
        try:
            await conversation.aclose()
        except Exception as error:
            self._reporter.warn_of(f"{self.spec.driver.name} did not close", error)
        await self._clean_up(cleanups)

    async def _clean_up(self, cleanups: AsyncExitStack) -> None:
        try:
            await cleanups.aclose()
        except Exception as error:
            self._reporter.warn_of("a session hook's cleanup failed", error)
