"""`FakeAgentDriver` and `FakeSession`: an agent that gives scripted replies and records prompts."""

import asyncio
import os
import shlex
from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from typing import Any

from hmz.flows import (
    AskUserHookAgentMixin,
    McpServer,
    Permission,
    SessionError,
    SubagentStartHookAgentMixin,
    SubagentStopHookAgentMixin,
    UnsupportedOperation,
    Usage,
)
from hmz.plugins import (
    TOOL_SERVER,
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
from hmz_driver_fake._clis import CLI_MIXINS, Imitation, imitation_of, installed_drivers
from hmz_driver_fake._replies import Replies, Reply, as_answer
from hmz_driver_fake._tool_hooks import run_tool_hooks


class FakeAgentDriver(Driver):
    """Stands in for an agent CLI in `run_fake`.

    Args:
        harness: The CLI to imitate: a well-known one, or any installed driver's. The fake has
            that CLI's mixins.
        reply: The answer to every turn, or a list of answers in order. An answer is text, a
            pydantic model, a mapping, an exception to raise, or a sync or async function
            `(prompt, *, output_schema, session)` that returns one of these. With no answer left,
            the agent gives the schema's defaults, or "ok".
        model: The value of `agent.model`.
        effort: The value of `agent.effort`.
        provider: The name of the agent's account.
        capabilities: The mixins to support, in place of the CLI's.
        cost: The US dollars that each successful turn spends.
        output_tokens: The output tokens that each successful turn spends.
        seconds: How long each turn takes.

    Raises:
        ValueError: `harness` is unknown and there are no `capabilities`, or an amount is negative.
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
        cli = imitation_of(harness)
        if capabilities is None and cli is None:
            raise ValueError(
                f"unknown CLI {harness!r}: pass capabilities= to fake it; "
                + suggest(harness, {**CLI_MIXINS, **installed_drivers()})
            )
        cli = cli or Imitation()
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
        self.capabilities = frozenset(cli.mixins if capabilities is None else capabilities)
        self.prompts: list[str] = []
        """Every prompt of every session, including the context that hooks added."""
        self.sessions: list[FakeSession] = []
        """Every session, in the order they were first opened."""
        self.live = 0
        """How many sessions are open now."""
        self.peak = 0
        """The largest number of sessions that were open at once."""
        self._replies = Replies(reply)
        self._seconds = seconds
        self._spend = Spend(model=model, output_tokens=output_tokens, cost=cost)
        self._sessions_by_id: dict[str | None, FakeSession] = {}
        # Random, so that a resumed run's ids, made by another fake, never match this one's.
        self._id_prefix = f"fake-{os.urandom(4).hex()}"
        self._spec = DriverSpec(
            name=harness,
            implementation=self._bind_services,
            mixins=self.capabilities,
            efforts=(effort,) if effort else (),
            reports="cost",
            resumes=cli.resumes,
            forks=cli.forks,
            structured_output=True,
            blocks_tools=cli.blocks_tools,
            skills=True,
            instructions=cli.instructions,
        )

    def _bind_services(self, services: Services) -> Driver:
        self.services = services
        return self

    async def open(self, setup: SessionSetup, machine: Machine) -> "FakeSession":
        earlier = self._sessions_by_id.get(setup.resume)
        if earlier and not setup.fork:
            session = earlier
        else:
            resumed_id = None if setup.fork else setup.resume
            session = FakeSession(
                self, resumed_id or f"{self._id_prefix}-{len(self.sessions)}", earlier
            )
            self._sessions_by_id[session.id] = session
            self.sessions.append(session)
        session.permission = setup.fence.permission
        session.skills = tuple(skill.name for skill in setup.skills)
        session.instructions = setup.instructions
        session.offered = tuple(tool.name for tool in setup.tools)
        session.mcp_servers = dict(setup.mcp_servers)
        session.mcp_servers.pop(TOOL_SERVER, None)
        if session.closed:
            session.workdir = setup.workdir
            session.closed = False
            self.live += 1
            self.peak = max(self.peak, self.live)
        return session


class FakeSession(Conversation):
    """One session of a `FakeAgentDriver`. It stays the same object when it is reopened.

    A reply function gets it as `session`, and calls its methods to act as the agent. Outside a
    turn, those methods raise `SessionError`.

    Attributes:
        forked_from: The session that this one is a fork of, or None.
        prompts: Every prompt of this session.
        tools: The name and input of each tool call, and whether the hooks allowed it.
        steered: The text of every steer.
        permission: The permission that it was last opened with.
        skills: The names of the skills that it was last opened with.
        instructions: What was last added to its system prompt.
        offered: The names of the role's tools, which `use` calls.
        mcp_servers: The role's MCP servers, by name. A fake starts none.
        images: The bytes of every image that it was sent.
        workdir: The folder that it was last opened in, for a reply that writes files there.
        closed: Whether it is closed now.
        usage: What its successful turns have spent.
    """

    permission = Permission()
    workdir = instructions = ""
    offered: tuple[str, ...] = ()
    usage = Usage()

    def __init__(self, driver: FakeAgentDriver, id: str, forked_from: "FakeSession | None") -> None:
        self.id = id
        self.forked_from = forked_from
        self.prompts: list[str] = []
        self.tools: list[tuple[str, Mapping[str, Any], bool]] = []
        self.steered: list[str] = []
        self.skills: tuple[str, ...] = ()
        self.mcp_servers: dict[str, McpServer] = {}
        self.images: list[bytes] = []
        self.closed = True
        self._driver = driver
        self._listener: TurnListener | None = None
        self._queued_steers: list[str] = []
        self._steer_waiter: asyncio.Future[str] | None = None

    async def tool(self, name: str, input: Mapping[str, Any] | None = None) -> bool:
        """Put a tool call to the flow's hooks, and return True if it is allowed. Nothing runs."""
        listener = self._turn_listener("tool")
        call, refusal = await self._ask_hooks(listener, name, dict(input or {}))
        listener.tool_finished(call, refusal or "", failed=refusal is not None)
        return refusal is None

    async def use(self, name: str, input: Mapping[str, Any] | None = None) -> str:
        """Call one of the role's `_tools`. Return what the model reads, even if that is an error.

        Raises:
            UnsupportedOperation: The role has no such tool.
        """
        listener, input = self._turn_listener("use"), dict(input or {})
        if name not in self.offered:
            raise UnsupportedOperation(
                f"this role has no tool {name!r}: {suggest(name, self.offered)}"
            )
        call = self._new_call(listener, name, input)
        text, failed = await listener.call_tool(name, input)
        listener.tool_finished(call, text, failed=failed)
        return text

    async def run_cli(self, argv: Sequence[str]) -> tuple[int, str, str]:
        """Run one of the role's `_clis` as a shell call. Return its status, stdout and stderr.

        The status is 126 if a hook or a deny rule refuses it, and 127 if there is no such program.
        """
        listener = self._turn_listener("run_cli")
        if isinstance(argv, str) or not argv:
            raise TypeError("run_cli takes a list: the program's name, then its arguments")
        call, refusal = await self._ask_hooks(listener, "Bash", {"command": shlex.join(argv)})
        if refusal is None:
            done = await listener.run_cli(argv)
            status, stdout, stderr = done.status, done.stdout.decode(), done.stderr.decode()
        else:
            status, stdout, stderr = 126, "", f"{refusal}\n"
        listener.tool_finished(call, stdout + stderr, failed=status != 0)
        return status, stdout, stderr

    async def ask(self, question: str, options: Sequence[str] = ()) -> str | None:
        """Ask the user a question, and return the answer, or None if nobody answered.

        Raises:
            UnsupportedOperation: The CLI cannot ask questions.
        """
        return await self._turn_listener("ask", AskUserHookAgentMixin).ask(question, options)

    async def notify(self, message: str) -> None:
        """Send a notification to the flow's `on_notification` hook."""
        await self._turn_listener("notify").notify(message)

    async def subagent(self, name: str, task: str = "", said: str = "") -> None:
        """Report that a subagent started on `task`, and then that it finished with `said`.

        Raises:
            UnsupportedOperation: The CLI does not report subagents.
        """
        listener = self._turn_listener(
            "subagent", SubagentStartHookAgentMixin, SubagentStopHookAgentMixin
        )
        await listener.subagent_started(name, task)
        await listener.subagent_stopped(name, said)

    async def until_steered(self) -> str:
        """Wait until the flow steers this turn, and return the steer's text."""
        self._turn_listener("until_steered")
        if self._queued_steers:
            return self._queued_steers.pop(0)
        self._steer_waiter = asyncio.get_running_loop().create_future()
        try:
            return await self._steer_waiter
        finally:
            self._steer_waiter = None

    async def turn(self, prompt: Prompt, listener: TurnListener) -> Answer:
        driver = self._driver
        driver.prompts.append(prompt.text)
        self.prompts.append(prompt.text)
        self.images += [image.data for image in prompt.images]
        self._listener = listener
        try:
            if driver._seconds:
                await asyncio.sleep(driver._seconds)
            said = await driver._replies.next(prompt.text, prompt.output_schema, self)
        finally:
            self._listener = None
            self._queued_steers.clear()
        answer = as_answer(said, prompt.output_schema)
        self.usage = Usage(
            duration=self.usage.duration + timedelta(seconds=driver._seconds),
            cost=self.usage.cost + (driver._spend.cost or 0),
            output_tokens=self.usage.output_tokens + driver._spend.output_tokens,
        )
        listener.spent(driver._spend)
        listener.said(answer.text)
        return answer

    async def steer(self, text: str, *, queued: bool) -> bool:
        self.steered.append(text)
        if self._steer_waiter and not self._steer_waiter.done():
            self._steer_waiter.set_result(text)
            return True
        if queued and self._listener is not None:
            self._queued_steers.append(text)
            return True
        return False

    async def aclose(self) -> None:
        if not self.closed:
            self.closed = True
            self._driver.live -= 1

    def _new_call(self, listener: TurnListener, tool: str, input: Mapping[str, Any]) -> str:
        call = f"{self.id}-{os.urandom(4).hex()}"
        listener.tool_called(call, tool, input)
        return call

    async def _ask_hooks(
        self, listener: TurnListener, tool: str, input: Mapping[str, Any]
    ) -> tuple[str, str | None]:
        """Report a call, and return its id and the reason why the hooks refuse it, if they do."""
        call = self._new_call(listener, tool, input)
        refusal = await run_tool_hooks(tool, input, listener, self._driver._spec)
        self.tools.append((tool, input, refusal is None))
        return call, refusal

    def _turn_listener(self, method: str, *any_of: type) -> TurnListener:
        if self._listener is None:
            raise SessionError(f"session.{method}() only works during a turn: call it from a reply")
        if any_of and self._driver.capabilities.isdisjoint(any_of):
            raise UnsupportedOperation(
                f"session.{method}() needs {any_of[0].__name__}, "
                f"which {self._driver.harness} does not support"
            )
        return self._listener
