"""`DriverHarness`, which runs the driver under test and checks each run."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from typing import Any, TypeVar

from hmz.flows import Agent, Budget, Flow, LocalEnv, Permission, PermissionKind, Session
from hmz.plugins import Driver, Services, events
from hmz.sdk import Hmz, Run, Settings
from hmz_testkit.conformance._cli import CliUnderTest, ModelLog, ScriptedModelLog
from hmz_testkit.conformance._machine_proxy import proxy_default_env
from hmz_testkit.conformance._processes import ProcessTracker
from hmz_testkit.conformance._running_flow import (
    DEADLINE,
    RunningFlow,
    running_flow,
    skip_undeclared,
)
from hmz_testkit.conformance._wiretap import Wiretap
from hmz_testkit.sealed import Sealed

_Event = TypeVar("_Event", bound=events.Event)

READ_ONLY = Permission(local=PermissionKind.READ)
SKILL = "tusk-polishing"


def spy_hook(calls: list[Any], result: object = None) -> Callable[[Any], Awaitable[object]]:
    """Return a hook that appends its params to `calls` and returns `result`."""

    async def hook(params: object) -> object:
        calls.append(params)
        return result

    return hook


class DriverRun:
    """A run in progress, as `DriverHarness.running` yields it.

    Attributes:
        run: The `hmz.sdk.Run`.
        ctx: The flow's context.
        agent: An agent with every mixin that the driver declares.
        skilled: The same with a skill, if the run was started with `skilled=True`.
        plain: The same with no attributes, if the run was started with `attributes`.
        workspace: The project folder.
        session: A session of `agent`, which `turn` uses by default.
    """

    def __init__(self, flow: RunningFlow, session: Session, model: ModelLog) -> None:
        self.run, self.ctx = flow.run, flow.ctx
        self.agent: Any = flow.agents["agent"]
        self.skilled: Any = flow.agents.get("skilled")
        self.plain: Any = flow.agents.get("plain")
        self.workspace: LocalEnv = flow.envs["workspace"]
        self.session = session
        self._model = model

    async def turn(
        self, prompt: str, session: Session | None = None, by: Agent | None = None, **options: Any
    ) -> Any:
        """Clear the model's request log, then run one turn and return its answer.

        Args:
            prompt: The prompt, usually a script.
            session: The session to use in place of `self.session`.
            by: The agent that takes the turn, in place of the session's own.
            **options: Passed to `Agent.run`.
        """
        self._model.forget()
        session = session or self.session
        return await (by or session.agent).run(prompt, session=session, **options)


class DriverHarness:
    """Runs one driver through `hmz.sdk` in a sealed environment, and collects the events.

    Creating one skips the test if the CLI is not installed (in CI, it fails the test).

    Attributes:
        cli: The CLI under test.
        sealed: The sealed environment.
        project: The folder that runs start in.
        model: What the model was sent and what it served.
        spec: The driver's `DriverSpec`.
        observers: Functions that later runs call with each event.
    """

    def __init__(self, cli: CliUnderTest, sealed: Sealed) -> None:
        self.cli = cli
        self.sealed = sealed
        self.project = sealed.project
        self.model: ModelLog = cli.model_log or cli.witness or ScriptedModelLog(sealed.model)
        self._events: list[events.Event] = []
        self.observers: list[Callable[[events.Event], None]] = [self._events.append]
        settings = Hmz().settings.model_dump(by_alias=True) | {"retry_waits": (0.05,) * 3}
        self._hmz = Hmz(settings=Settings.model_validate(settings))
        self.spec = self._hmz.agent(cli.agent).driver
        self._require_program()

    def declares(self, what: type | str) -> bool:
        """Return True if the driver declares this mixin, or sets the spec field of this name."""
        if isinstance(what, str):
            return getattr(self.spec, what) not in (False, None, "nothing")
        return what in self.spec.mixins

    def needs(self, *whats: type | str) -> None:
        """Skip the test unless the driver `declares` all of these."""
        for what in whats:
            if not self.declares(what):
                skip_undeclared(what if isinstance(what, str) else what.__name__)

    def seen(self, kind: type[_Event]) -> list[_Event]:
        """Return the events of this type from all runs so far, oldest first."""
        return [event for event in self._events if isinstance(event, kind)]

    def wiretap(self) -> Wiretap:
        """Intercept the pipes of the CLI's processes in later runs, to inject faults."""
        self.needs("program")
        tap = Wiretap()
        proxy_default_env(self._hmz, tap.wrap, on_close=tap.note_abandoned)
        return tap

    def replace_driver(self, implementation: Callable[[Services], Driver]) -> None:
        """Make later runs call `implementation` to create their driver."""
        drivers = self._hmz.plugins.drivers
        drivers[self.spec.name] = replace(self.spec, implementation=implementation)

    @asynccontextmanager
    async def running(
        self,
        budget: Budget = DEADLINE,
        *,
        resume: bool = False,
        skilled: bool = False,
        exact: bool = True,
        attributes: Mapping[str, object] | None = None,
    ) -> AsyncIterator[DriverRun]:
        """Start a run that lasts until the `async with` block ends, then check it.

        Args:
            budget: The run's budget. The default only stops a hang.
            resume: Resume the previous run.
            skilled: Add a second role, `skilled`, that has a skill.
            exact: Require the billed output tokens to equal those that the model served.
                Otherwise they may be fewer, as when a reply is cut short.
            attributes: Set these on the role, such as `_tools`, and add `plain` without them.

        Raises:
            AssertionError: The run left a process running, or billed the wrong amount.
        """
        role = type("Role", (Agent, *self.spec.mixins), {})
        roles: dict[str, type] = {"agent": role}
        if attributes:
            roles = {"agent": type("Given", (role,), dict(attributes)), "plain": role}
        if skilled:
            roles["skilled"] = type("Skilled", (role,), {"_skills": (SKILL,)})

        def start(flow: Flow[None]) -> Run:
            agents = dict.fromkeys(roles, self.cli.agent)
            return self._hmz.run(
                flow, "Conform.", agents, budget=budget, resume=resume, observers=self.observers
            )

        async with (
            self._watch_processes(),
            running_flow(start, roles, {"workspace": LocalEnv}) as flow,
        ):
            yield DriverRun(flow, await flow.agents["agent"].spawn(), self.model)
        if self.declares("reports"):
            self._check_billed_tokens(flow.run.usage.output_tokens, exact=exact)
        if self.spec.reports == "cost":
            assert all(one.cost is not None for one in self.seen(events.Spent)), "no cost reported"

    def _require_program(self) -> None:
        if self.spec.program:
            self.sealed.require(self.spec.program)

    def _watch_processes(self) -> AbstractAsyncContextManager[object]:
        return ProcessTracker(self.sealed.root)

    def _check_billed_tokens(self, billed: int, *, exact: bool) -> None:
        served = self.model.output_tokens
        assert billed == served if exact else billed <= served, f"{billed=} but {served=}"
