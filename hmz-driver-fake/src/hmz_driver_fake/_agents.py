"""An agent that answers from a script and records what it was asked."""

import asyncio
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from hmz.flows import (
    AskUserHookAgentMixin,
    Permission,
    SessionError,
    SubagentStartHookAgentMixin,
    SubagentStopHookAgentMixin,
    UnsupportedOperation,
)
from hmz.plugins import (
    Answer,
    Conversation,
    Driver,
    DriverSpec,
    Machine,
    Prompt,
    Services,
    SessionSetup,
    Spend,
    TurnListener,
    suggest,
)
from hmz_driver_fake._clis import CLI_MIXINS, ONLY_WATCH_TOOLS
from hmz_driver_fake._replies import Replies, Reply, as_answer
from hmz_driver_fake._tools import refusal_of


class FakeAgentDriver(Driver):
    """Stands in for the CLI `harness`, with that CLI's mixins unless given `capabilities`.

    `reply` is an answer, a list of them, or a sync or async `(prompt, *, output_schema, session)`.
    An answer is text, a model, a mapping, or an exception to raise. Each turn takes `seconds`, and
    one that answers spends `cost` and `output_tokens`.
    """

    def __init__(
        self,
        harness: str = "claude",
        *,
        reply: Reply = None,
        model: str = "fake",
        effort: str = "",
        provider: str = "",
        capabilities: Collection[type] | None = None,
        cost: float = 0.0,
        output_tokens: int = 1,
        seconds: float = 0.0,
    ) -> None:
        if capabilities is None and harness not in CLI_MIXINS:
            raise ValueError(
                f"no fake knows the CLI {harness!r}, so it needs capabilities=; "
                + suggest(harness, CLI_MIXINS)
            )
        for name, amount in (
            ("cost", cost),
            ("output_tokens", output_tokens),
            ("seconds", seconds),
        ):
            if not amount >= 0:
                raise ValueError(f"a fake's {name} must be zero or more, not {amount!r}")
        self.harness = harness
        self.model = model
        self.effort = effort
        self.provider = provider
        self.capabilities = frozenset(CLI_MIXINS[harness] if capabilities is None else capabilities)
        self.prompts: list[str] = []
        """Every prompt of every session, with what hooks added."""
        self.sessions: list[FakeSession] = []
        self.live = 0
        """How many sessions are open now."""
        self.peak = 0
        """The most that were open at once."""
        self._replies = Replies(reply)
        self._seconds = seconds
        self._spend = Spend(model=model, output_tokens=output_tokens, cost=cost)
        self._by_id: dict[str | None, FakeSession] = {}
        # A resumed run brings ids from another driver, which must not be taken for these.
        self._id_prefix = f"fake-{os.urandom(4).hex()}"
        self._spec = DriverSpec(
            name=harness,
            implementation=self._serving,
            mixins=self.capabilities,
            efforts=(effort,) if effort else (),
            reports="cost",
            resumes=True,
            forks=True,
            structured_output=True,
            blocks_tools=harness not in ONLY_WATCH_TOOLS,
            skills=True,
        )

    def _serving(self, services: Services) -> Driver:
        self.services = services
        return self

    async def open(self, setup: SessionSetup, machine: Machine) -> "FakeSession":
        earlier = self._by_id.get(setup.resume)
        if earlier and not setup.fork:
            session = earlier
        else:
            kept_id = None if setup.fork else setup.resume
            session = FakeSession(
                self, kept_id or f"{self._id_prefix}-{len(self.sessions)}", earlier
            )
            self._by_id[session.id] = session
            self.sessions.append(session)
        session.permission = setup.fence.permission
        session.skills = tuple(skill.name for skill in setup.skills)
        if session.closed:
            session.closed = False
            self.live += 1
            self.peak = max(self.peak, self.live)
        return session


class FakeSession(Conversation):
    """One conversation, however often it is reopened. A reply acts through it during a turn."""

    permission = Permission()

    def __init__(self, driver: FakeAgentDriver, id: str, forked_from: "FakeSession | None") -> None:
        self.id = id
        self.forked_from = forked_from
        self.prompts: list[str] = []
        self.tools: list[tuple[str, Mapping[str, Any], bool]] = []
        """Each tool's name and input, and whether it was let run."""
        self.steered: list[str] = []
        self.skills: tuple[str, ...] = ()
        self.closed = True
        self._driver = driver
        self._listener: TurnListener | None = None
        self._unheard: list[str] = []
        self._hearing: asyncio.Future[str] | None = None

    async def tool(self, name: str, input: Mapping[str, Any] | None = None) -> bool:
        """Reach for a tool, and say whether the flow's hooks would let this CLI run it."""
        listener, input = self._in_turn("tool"), dict(input or {})
        call = f"{self.id}-{os.urandom(4).hex()}"
        listener.tool_called(call, name, input)
        refusal = await refusal_of(name, input, listener, self._driver._spec)
        listener.tool_finished(call, refusal or "", failed=refusal is not None)
        self.tools.append((name, input, refusal is None))
        return refusal is None

    async def ask(self, question: str, options: Sequence[str] = ()) -> str | None:
        """Ask the user, and give the answer; None if there was none."""
        return await self._in_turn("ask", AskUserHookAgentMixin).ask(question, options)

    async def notify(self, message: str) -> None:
        await self._in_turn("notify").notify(message)

    async def subagent(self, name: str, task: str = "", said: str = "") -> None:
        """Start a subagent, which at once finishes with `said`."""
        listener = self._in_turn(
            "subagent", SubagentStartHookAgentMixin, SubagentStopHookAgentMixin
        )
        await listener.subagent_started(name, task)
        await listener.subagent_stopped(name, said)

    async def until_steered(self) -> str:
        """Wait until the flow steers this turn, and give what it said."""
        self._in_turn("until_steered")
        if self._unheard:
            return self._unheard.pop(0)
        self._hearing = asyncio.get_running_loop().create_future()
        try:
            return await self._hearing
        finally:
            self._hearing = None

    async def turn(self, prompt: Prompt, listener: TurnListener) -> Answer:
        driver = self._driver
        driver.prompts.append(prompt.text)
        self.prompts.append(prompt.text)
        self._listener = listener
        try:
            if driver._seconds:
                await asyncio.sleep(driver._seconds)
            said = await driver._replies.next(prompt.text, prompt.output_schema, self)
        finally:
            self._listener = None
            self._unheard.clear()
        answer = as_answer(said, prompt.output_schema)
        listener.spent(driver._spend)
        listener.said(answer.text)
        return answer

    async def steer(self, text: str, *, queued: bool) -> bool:
        self.steered.append(text)
        if self._hearing and not self._hearing.done():
            self._hearing.set_result(text)
            return True
        if queued and self._listener is not None:
            self._unheard.append(text)
            return True
        return False

    async def aclose(self) -> None:
        if not self.closed:
            self.closed = True
            self._driver.live -= 1

    def _in_turn(self, method: str, *any_of: type) -> TurnListener:
        if self._listener is None:
            raise SessionError(f"session.{method}() needs a turn under way: call it from a reply")
        if any_of and self._driver.capabilities.isdisjoint(any_of):
            raise UnsupportedOperation(
                f"session.{method}() needs {any_of[0].__name__}, "
                f"which {self._driver.harness} does not support"
            )
        return self._listener
