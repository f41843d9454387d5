"""What a run opens, in order, on the way to calling its flow; and closing all of that."""

import asyncio
import math
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import anyio.to_thread

from hmz.engine import Call, Engine, Ledger, Policy
from hmz.flows import DurationExceeded, InputError
from hmz.loading import Loader
from hmz.plugins import Workspace, events
from hmz.runs._casting import check_ready
from hmz.runs._launch import Launch, Plan, make_plan
from hmz.runs._prices import price
from hmz.runs._prints import Capture
from hmz.runs._record import Past, Record
from hmz.runs._resuming import clear_journal, hold_unfinished, run_to_resume
from hmz.runs._secrets import Secrets
from hmz.runs._services import Installation, RunServices
from hmz.runs._staging import Stage
from hmz.runs._stream import Stream

_HEARTBEAT_SECONDS = 15


class Performance:
    """`aclose` undoes as much as `perform` got to do."""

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
        self._signed: Path | None = None
        self._loader: Loader | None = None
        self._stage: Stage | None = None
        self._capture: Capture | None = None

    @property
    def has_begun(self) -> bool:
        """Whether every check has passed, and the flow's own code has been called."""
        return self.call is not None and self.call.number > 0

    async def perform(self) -> Any:
        launch, stream = self._launch, self._stream
        if launch.rehearsal is None:
            stream.secrets = Secrets(self._installation.settings.accounts) or None
        if launch.resume:
            self._pick_up()
        installation, services = self._installation, self._services
        if launch.rehearsal is None:
            for plugin, observer in installation.plugins.observers:
                stream.observe(observer, f"the plugin {plugin.name}")
            self._capture = Capture(stream, echo=launch.echo_prints)
        loader = self._loader = installation.loader(services)
        plan = await make_plan(launch, self._past, installation, loader, services)
        if launch.rehearsal is None:
            self._stage = Stage(plan.flow, plan.envs, installation.plugins, services)
        before = self._past.usage if self._past and launch.rehearsal is None else None
        ledger = self.ledger = Ledger("the run", plan.budget, before=before)
        if self._past is not None and (spent := ledger.spent()):
            raise type(spent)(f"{spent}: give it a larger budget to go on")
        self._start_recording(plan, ledger)
        local, envs = await self._open_envs(plan, ledger)
        engine = self.engine = self._make_engine(loader, ledger, local)
        machines = list(dict.fromkeys(one.machine for one in (local, *envs.values())))
        for role, performer in plan.performers.items():
            await check_ready(engine, plan.flow.agent_roles[role], performer, machines)
        self.call = Call(engine, plan.flow)
        return await self.call.run(plan.task, plan.performers, envs, plan.params)

    async def aclose(self, *, finished: bool) -> None:
        # A new run that was refused leaves nothing behind, so there will be nothing to resume.
        is_void = not self.has_begun and self._past is None
        try:
            if self.engine is not None:
                await self.engine.aclose(finished=finished or is_void)
            if self._stage is not None:
                await self._stage.aclose(finished=finished or is_void)
            await self._services.aclose()
        finally:
            for opened in (self._capture, self._loader, self._held, self.ledger):
                if opened is not None:
                    opened.close()
            if self._signed is not None:
                self._signed.unlink(missing_ok=True)
            if is_void and self._stream.record is not None:
                self._stream.record.discard()
                self._stream.record = None

    def _pick_up(self) -> None:
        rehearsal, installation = self._launch.rehearsal, self._installation
        if rehearsal is not None:
            if rehearsal.journal is None or not rehearsal.journal.is_file():
                raise InputError("there is nothing to resume: give the `journal` of an earlier run")
            self._held, self._past = Record.reopen(rehearsal.journal)
        else:
            run = run_to_resume(self._launch, installation)
            path = installation.history.path(run.id)
            self._held, self._past = hold_unfinished(path, self._stream.secrets)
            self._signed = installation.history.sign(run.id)
            self._installation = Installation(
                self._past.started.folder, installation.settings, installation.plugins
            )
        self._stream.run = self._past.started.run
        self._services = RunServices(self._installation, self._stream.emit, self._stream.run)
        self._services.pins.kept.update(self._past.pins)

    def _start_recording(self, plan: Plan, ledger: Ledger) -> None:
        stream, rehearsal = self._stream, self._launch.rehearsal
        started = plan.started(
            self._installation.folder, ledger.usage_json(), resumed=self._past is not None
        )
        if self._held is not None:
            stream.record, self._held = self._held, None
        elif rehearsal is None:
            history = self._installation.history
            told = (
                replace(started, task=stream.secrets.conceal(plan.task))
                if stream.secrets
                else started
            )
            stream.record = Record.create(history.path(stream.run), told)
            self._signed = history.sign(stream.run)
        elif rehearsal.journal is not None:
            clear_journal(rehearsal.journal)
            stream.record = Record.create(rehearsal.journal, started)
        stream.keeps_only_state = rehearsal is not None
        stream.start(started)
        if rehearsal is None:
            self._services.spawn(self._beat(ledger))

    async def _open_envs(
        self, plan: Plan, ledger: Ledger
    ) -> tuple[Workspace, dict[str, Workspace]]:
        rehearsal = self._launch.rehearsal
        if rehearsal is not None:
            left_out = {
                name: rehearsal.default_env(role)
                for name, role in plan.flow.env_roles.items()
                if role.required and not role.is_local and name not in rehearsal.envs
            }
            return rehearsal.local, {**rehearsal.envs, **left_out}
        assert self._stage is not None
        seconds = ledger.seconds_left
        if seconds == math.inf:
            return await self._stage.open(None)
        # The deadline holds in a cluster's queue too.
        with anyio.move_on_after(seconds):
            return await self._stage.open(timedelta(seconds=seconds))
        raise DurationExceeded(f"the run spent its {plan.budget} waiting for its environments")

    def _make_engine(self, loader: Loader, ledger: Ledger, local: Workspace) -> Engine:
        settings, past = self._installation.settings, self._past
        is_real = self._launch.rehearsal is None
        return Engine(
            services=self._services,
            emit=self._stream.emit,
            abandoned=self.abandoned,
            library=loader,
            local=local,
            ledger=ledger,
            policy=Policy(
                retry_waits=settings.retry_waits if is_real else (),
                silence=settings.silence,
                writable=settings.writable,
            ),
            price=partial(price, settings.prices),
            extensions=self._installation.plugins.env_extensions.values() if is_real else (),
            person=self._launch.person,
            saved=past.state if past else None,
            numbered=past.numbered if past else 0,
            recorded=self._stream.record is not None,
        )

    async def _beat(self, ledger: Ledger) -> None:
        while True:
            await asyncio.sleep(_HEARTBEAT_SECONDS)
            self._stream.emit(events.Heartbeat(usage=ledger.usage_json()))
            if (record := self._stream.record) is not None:
                await anyio.to_thread.run_sync(record.sync)
