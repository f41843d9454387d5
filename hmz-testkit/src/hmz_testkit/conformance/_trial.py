"""One test's runs on the driver under test."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from hmz.flows import Agent, Budget, Flow, LocalEnv, Permission, PermissionKind, Session
from hmz.plugins import events
from hmz.sdk import Hmz, Run, Settings
from hmz_testkit.conformance._cli import CliUnderTest, ScriptedWitness, Witness
from hmz_testkit.conformance._lending import DEADLINE, Loan, lend, pass_over
from hmz_testkit.conformance._processes import Census
from hmz_testkit.conformance._wiretap import Wiretap
from hmz_testkit.sealed import Sealed

_Event = TypeVar("_Event", bound=events.Event)

READ_ONLY = Permission(local=PermissionKind.READ)
SKILL = "tusk-polishing"


def recording(heard: list[Any], result: object = None) -> Callable[[Any], Awaitable[object]]:
    """A hook that keeps what it is told."""

    async def hook(params: object) -> object:
        heard.append(params)
        return result

    return hook


class Stage:
    """A run under way. `agent` has every mixin that the driver declares."""

    def __init__(self, loan: Loan, session: Session, model: Witness) -> None:
        self.run, self.ctx = loan.run, loan.ctx
        self.agent: Any = loan.agents["agent"]
        self.skilled: Any = loan.agents.get("skilled")
        self.workspace: LocalEnv = loan.envs["workspace"]
        self.session = session
        self._model = model

    async def turn(
        self, prompt: str, session: Session | None = None, by: Agent | None = None, **options: Any
    ) -> Any:
        """Take a turn, of which alone the model is then a witness."""
        self._model.forget()
        session = session or self.session
        return await (by or session.agent).run(prompt, session=session, **options)


class Trial:
    def __init__(self, cli: CliUnderTest, sealed: Sealed) -> None:
        self.cli = cli
        self.sealed = sealed
        self.project = sealed.project
        self.model: Witness = cli.witness or ScriptedWitness(sealed.model)
        self._events: list[events.Event] = []
        settings = Hmz().settings.model_dump() | {"retry_waits": (0.05,) * 3}
        self._hmz = Hmz(settings=Settings.model_validate(settings))
        self.spec = self._hmz.agent(cli.agent).driver
        if self.spec.program:
            sealed.require(self.spec.program)

    def declares(self, what: type | str) -> bool:
        """Whether the spec holds a mixin, or sets the field of this name."""
        if isinstance(what, str):
            return getattr(self.spec, what) not in (False, None, "nothing")
        return what in self.spec.mixins

    def needs(self, *whats: type | str) -> None:
        for what in whats:
            if not self.declares(what):
                pass_over(what if isinstance(what, str) else what.__name__)

    def seen(self, kind: type[_Event]) -> list[_Event]:
        return [event for event in self._events if isinstance(event, kind)]

    def wiretap(self) -> Wiretap:
        """Put a tap on the CLI's processes, in the runs that follow."""
        self.needs("program")
        tap, kinds = Wiretap(), self._hmz.plugins.env_kinds
        kinds.update({name: tap.on(spec) for name, spec in kinds.items() if spec.is_default})
        return tap

    @asynccontextmanager
    async def running(
        self,
        budget: Budget = DEADLINE,
        *,
        resume: bool = False,
        skilled: bool = False,
        exact: bool = True,
    ) -> AsyncIterator[Stage]:
        """A run, which must leave nothing running and, if `exact`, bill what the model served."""
        role = type("Role", (Agent, *self.spec.mixins), {})
        roles: dict[str, type] = {"agent": role}
        if skilled:
            roles["skilled"] = type("Skilled", (role,), {"_skills": (SKILL,)})

        def start(flow: Flow[None]) -> Run:
            agents, observers = dict.fromkeys(roles, self.cli.agent), [self._events.append]
            return self._hmz.run(
                flow, "Conform.", agents, budget=budget, resume=resume, observers=observers
            )

        census = Census(self.sealed.root)
        async with lend(start, roles, {"workspace": LocalEnv}) as loan:
            yield Stage(loan, await loan.agents["agent"].spawn(), self.model)
        await census.check_none_left()
        if self.declares("reports"):
            billed, served = loan.run.usage.output_tokens, self.model.output_tokens
            assert billed == served if exact else billed <= served, f"{billed=} but {served=}"
        if self.spec.reports == "cost":
            assert all(one.cost is not None for one in self.seen(events.Spent)), "no cost reported"
