"""What a run opens, in order, on the way to calling its flow; and closing all of that."""

import asyncio
from abc import ABC, abstractmethod
from contextlib import ExitStack
from functools import partial
from typing import Any

from hmz.engine import Call, Engine, Ledger, Policy, check_budget
from hmz.flows import Flow
from hmz.loading import Loader
from hmz.plugins import EnvExtensionSpec, Workspace
from hmz.runs._casting import check_ready
from hmz.runs._launch import Launch, Plan
from hmz.runs._prices import price
from hmz.runs._record import Past, Record
from hmz.runs._services import Installation, RunServices
from hmz.runs._stream import Stream


class Performance(ABC):
    """A real run or a rehearsal. `aclose` undoes as much as `perform` got to do."""

    def __init__(self, launch: Launch, installation: Installation, stream: Stream) -> None:
        self.ledger = Ledger.blank()
        self.engine: Engine | None = None
        self.call: Call | None = None
        self.abandoned: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self._launch = launch
        self._installation = installation
        self._stream = stream
        self._services = RunServices(installation, stream.emit, stream.run)
        self._past: Past | None = None
        self._held: Record | None = None
        """The record being resumed. It is written to only once the plan has passed its checks."""
        self._opened = ExitStack()

    @property
    def has_begun(self) -> bool:
        """Whether every check has passed, and the flow's own code has been called."""
        return self.call is not None and self.call.number > 0

    async def perform(self) -> Any:
        launch, stream = self._launch, self._stream
        check_budget(launch.budget)
        self._prepare()
        loader = self._installation.loader(self._services)
        self._opened.callback(loader.close)
        ref = self._past.started.flow if self._past and launch.ref is None else launch.ref or ""
        flow = launch.defined_flow or await loader.fetch(ref, None)
        loader.hold(flow)
        plan = self._plan(flow, ref, loader)
        self.ledger = Ledger("the run", plan.budget, before=plan.spent_before)
        if self._past is not None and (spent := self.ledger.spent()):
            raise type(spent)(f"{spent}: give it a larger budget to go on")
        stream.record, self._held = self._held or self._new_record(plan), None
        stream.start(plan.started(self._installation.folder, resumed=self._past is not None))
        local, envs = await self._open_envs(plan)
        engine = self.engine = self._make_engine(loader, local)
        machines = list(dict.fromkeys(one.machine for one in (local, *envs.values())))
        for role, performer in plan.performers.items():
            await check_ready(engine, flow.agent_roles[role], performer, machines)
        self.call = Call(engine, flow)
        return await self.call.run(plan.task, plan.performers, envs, plan.params)

    async def aclose(self, *, finished: bool) -> None:
        # A new run that was refused leaves nothing behind, so there will be nothing to resume.
        is_void = not self.has_begun and self._past is None
        try:
            if self.engine is not None:
                await self.engine.aclose(finished=finished or is_void)
            await self._close_envs(finished=finished or is_void)
            await self._services.aclose()
        finally:
            self.ledger.close()
            self._opened.close()
            if self._held is not None:
                self._held.close()
            if is_void and self._stream.record is not None:
                self._stream.record.discard()
                self._stream.record = None

    @abstractmethod
    def _prepare(self) -> None:
        """Set the stream up and, if resuming, `_pick_up` a record. No flow is loaded yet."""

    @abstractmethod
    def _plan(self, flow: Flow[Any], ref: str, loader: Loader) -> Plan: ...

    @abstractmethod
    def _new_record(self, plan: Plan) -> Record | None: ...

    @abstractmethod
    async def _open_envs(self, plan: Plan) -> tuple[Workspace, dict[str, Workspace]]:
        """The run's folder, and what fills each environment role that was given."""

    @abstractmethod
    async def _close_envs(self, *, finished: bool) -> None: ...

    @abstractmethod
    def _means(self) -> tuple[Policy, list[EnvExtensionSpec]]: ...

    def _pick_up(self, record: Record, past: Past) -> None:
        self._held, self._past = record, past
        self._stream.run = past.started.run
        self._services = RunServices(self._installation, self._stream.emit, self._stream.run)
        self._services.pins.kept.update(past.pins)

    def _make_engine(self, loader: Loader, local: Workspace) -> Engine:
        (policy, extensions), past = self._means(), self._past
        return Engine(
            services=self._services,
            emit=self._stream.emit,
            abandoned=self.abandoned,
            library=loader,
            local=local,
            ledger=self.ledger,
            policy=policy,
            price=partial(price, self._installation.settings.prices),
            extensions=extensions,
            person=self._launch.person,
            saved=past.state if past else None,
            numbered=past.numbered if past else 0,
            recorded=self._stream.record is not None,
            is_followed=self._stream.is_followed,
        )
