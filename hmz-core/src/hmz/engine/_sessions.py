"""A session: one history, held by whichever `Conversation` suits where it works now."""

from __future__ import annotations

import asyncio
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING

from hmz.engine._outcomes import describe
from hmz.flows import (
    Agent,
    FlowCancelled,
    HookKind,
    Session,
    SessionError,
    SteeringAgentMixin,
    UnsupportedOperation,
    Usage,
)
from hmz.plugins import Conversation, Workspace, events

if TYPE_CHECKING:
    from hmz.engine._agents import AgentGrant
    from hmz.engine._turns import Turn


def machine_name(workspace: Workspace) -> str:
    """The same for folders on one machine, in this run and in the one that resumes it."""
    return "" if workspace.is_local else f"{workspace.backend}@{workspace.provider}"


class SessionState:
    """The handle behind a `Session`. It holds that weakly, to notice when the flow drops it."""

    def __init__(self, agent: Agent, opener: AgentGrant) -> None:
        self.opener = opener
        self.performer = opener.performer
        self.workspace = opener.call.engine.local
        self.number = 0
        """Zero until its first turn."""
        self.conversation: Conversation | None = None
        self.conversation_id: str | None = None
        self.has_history = False
        self.opening_context: str | None = None
        """What the session-start hook gave; None until that moment has passed."""
        self.turn: Turn | None = None
        self.seconds = self.cost = 0.0
        self.output_tokens = 0
        self.on_change: Callable[[], None] | None = None
        """Called when what `ctx.state` keeps of this session is out of date."""
        self.is_closed = False
        self._agent = agent
        self._call = opener.call
        self._engine = opener.call.engine
        self._opened_as: object = None
        self._face: Callable[[], Session | None] = lambda: None
        self._closing: asyncio.Task[None] | None = None
        self._releasing: asyncio.Task[None] | None = None
        self._thread = threading.get_ident()

    @property
    def usage(self) -> Usage:
        return Usage(
            duration=timedelta(seconds=self.seconds),
            cost=round(self.cost, 12),
            output_tokens=self.output_tokens,
        )

    def face(self) -> Session:
        """The `Session` that the flow holds, or a new one for a hook once the flow has let go."""
        face = self._face()
        if face is None:
            face = Session(self._agent, self)
            self._face = weakref.ref(face, self._dropped)
        return face

    def announce(self) -> None:
        if not self.number:
            self.number = next(self._engine.session_numbers)
            self._call.sessions.add(self)
            self._engine.sessions[self.number] = self
            if self._engine.is_followed:
                self._engine.emit(
                    events.SessionOpened(
                        session=self.number,
                        call=self._call.number,
                        role=self.opener.role,
                        agent=str(self.performer),
                    )
                )

    async def open(
        self, grant: AgentGrant, workspace: Workspace, *, fork_of: str | None = None
    ) -> Conversation:
        """The conversation for this grant and place, released and resumed if either has changed."""
        performer = self.performer
        setup = grant.setup(performer, workspace)
        wanted = (performer, workspace.machine, setup)
        if self.conversation is not None and self._opened_as == wanted:
            return self.conversation
        self.announce()
        resume = self._id_to_resume(workspace)
        await self.release()
        if fork_of or resume:
            setup = replace(setup, resume=fork_of or resume, fork=fork_of is not None)
        self.conversation = await self._engine.driver(performer).open(setup, workspace.machine)
        self.workspace, self._opened_as = workspace, wanted
        self.remember()
        return self.conversation

    async def copy_from(self, source: SessionState) -> None:
        """Become a fork of `source` as it is now."""
        self.performer, self.workspace = source.performer, source.workspace
        if not self.performer.driver.forks:
            raise UnsupportedOperation(f"{self.performer.driver.name} cannot fork a session")
        if source.conversation_id is not None:
            await self.open(self.opener, self.workspace, fork_of=source.conversation_id)
            self.has_history = source.has_history

    def note_history(self) -> None:
        """As soon as the agent has done anything, since hmz may be killed before the turn ends."""
        if not self.has_history:
            self.has_history = True
            self.remember()

    def remember(self) -> None:
        if self.conversation is not None:
            self.conversation_id = self.conversation.id or self.conversation_id
        if self.on_change is not None:
            self.on_change()

    async def steer(self, prompt: str, queued: bool) -> None:
        if SteeringAgentMixin not in self.performer.driver.mixins:
            raise UnsupportedOperation(f"{self.performer.driver.name} cannot be steered")
        if self.turn is None:
            # A turn that was only just put in a task has not begun yet.
            await asyncio.sleep(0)
        if self.turn is None:
            raise SessionError("there is no turn to steer: this session is between turns")
        await self.turn.steer(prompt, queued)

    async def release(self) -> None:
        """Close the conversation and keep its id. If this is cancelled, the closing goes on."""
        if self.conversation is not None:
            conversation, self.conversation = self.conversation, None
            self._releasing = self._engine.services.spawn(self._close_conversation(conversation))
        if self._releasing is not None:
            await asyncio.wait([self._releasing])
            self._releasing = None

    def close_soon(self) -> asyncio.Task[None] | None:
        if self._closing is None and self.number:
            self._closing = self._engine.services.spawn(self._close())
        return self._closing

    def _id_to_resume(self, workspace: Workspace) -> str | None:
        if not self.has_history:
            return None
        driver = self.performer.driver
        if machine_name(workspace) != machine_name(self.workspace):
            raise UnsupportedOperation("a session cannot move to another machine: spawn one there")
        if not driver.resumes or self.conversation_id is None:
            raise UnsupportedOperation(
                f"{driver.name} cannot take a session up again, in another folder, under another "
                "permission or after its process has ended: spawn a new one"
            )
        return self.conversation_id

    def _dropped(self, _: object) -> None:
        # The cycle collector can run on any thread, and after the run.
        if threading.get_ident() == self._thread and self._engine.loop.is_running():
            self.close_soon()
        else:
            with suppress(RuntimeError):
                self._engine.loop.call_soon_threadsafe(self.close_soon)

    async def _close(self) -> None:
        self.is_closed = True
        try:
            if self.turn is not None:
                await self.turn.end(FlowCancelled(f"{self._call.label} has ended"))
            if HookKind.SESSION_END in self.opener.hooks:
                await self._call.fire_session_end(self)
            # Nothing cancels this task before the run ends, so it needs no other to close in.
            if (conversation := self.conversation) is not None:
                self.conversation = None
                await self._close_conversation(conversation)
            await self.release()
        finally:
            self._call.sessions.discard(self)
            del self._engine.sessions[self.number]
            if self._engine.is_followed:
                self._engine.emit(events.SessionClosed(session=self.number))

    async def _close_conversation(self, conversation: Conversation) -> None:
        try:
            await conversation.aclose()
        except Exception as error:
            name = self.performer.driver.name
            self._engine.services.notify(f"{name} did not close: {describe(error)}", "warning")
