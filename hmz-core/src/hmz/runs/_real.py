"""A run on the installed drivers and environments, recorded in the user's history."""

import asyncio
import math
import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import anyio.to_thread

from hmz.engine import Policy
from hmz.flows import DurationExceeded, Flow
from hmz.loading import Loader
from hmz.plugins import EnvExtensionSpec, Workspace, events
from hmz.runs._launch import Launch, Plan
from hmz.runs._performance import Performance
from hmz.runs._planning import make_plan
from hmz.runs._prints import Capture
from hmz.runs._record import Record
from hmz.runs._resuming import hold_unfinished, run_to_resume
from hmz.runs._secrets import Secrets
from hmz.runs._services import Installation
from hmz.runs._signature import Signature
from hmz.runs._staging import Stage
from hmz.runs._stream import Stream

_HEARTBEAT_SECONDS = 15


class RealPerformance(Performance):
    """`stop` is for a run that signals do not stop, so that `hmz runs stop` still can."""

    def __init__(
        self,
        stop: Callable[[], None] | None,
        launch: Launch,
        installation: Installation,
        stream: Stream,
    ) -> None:
        super().__init__(launch, installation, stream)
        self._stop = stop
        self._stage: Stage | None = None

    def _prepare(self) -> None:
        installation, stream = self._installation, self._stream
        settings, plugins = installation.settings, installation.plugins
        stream.secrets = Secrets(settings.accounts) if settings.accounts else None
        if self._launch.resume:
            run = run_to_resume(self._launch, installation)
            record, past = hold_unfinished(installation.history.path(run.id), stream.secrets)
            self._installation = Installation(past.started.folder, settings, plugins)
            self._pick_up(record, past)
            self._sign()
        for plugin, observer in plugins.observers:
            stream.observe(observer, f"the plugin {plugin.name}")
        self._opened.callback(Capture(stream, echo=self._launch.echo_prints).close)

    def _plan(self, flow: Flow[Any], ref: str, loader: Loader) -> Plan:
        installation, past = self._installation, self._past
        plan = make_plan(self._launch, flow, past, installation, self._services)
        plan.ref, plan.origin = ref, past.started.origin if past else self._launch.origin(loader)
        self._stage = Stage(flow, plan.envs, installation.plugins, self._services)
        return plan

    def _new_record(self, plan: Plan) -> Record:
        started = plan.started(self._installation.folder, resumed=False)
        if secrets := self._stream.secrets:
            started.task = secrets.conceal(started.task)
        record = Record.create(self._installation.history.path(self._stream.run), started)
        self._sign()
        return record

    async def _open_envs(self, plan: Plan) -> tuple[Workspace, dict[str, Workspace]]:
        self._services.spawn(self._beat())
        local, envs = await self._open_in_time(plan)
        if self._launch.chdir:
            # Never back: a stopped flow's thread may still tidy up, and not in the user's checkout.
            os.chdir(local.workdir)
        return local, envs

    async def _open_in_time(self, plan: Plan) -> tuple[Workspace, dict[str, Workspace]]:
        assert self._stage is not None
        seconds = self.ledger.seconds_left
        if seconds == math.inf:
            return await self._stage.open(None)
        # The deadline holds in a cluster's queue too.
        with anyio.move_on_after(seconds):
            return await self._stage.open(timedelta(seconds=seconds))
        raise DurationExceeded(f"the run spent its {plan.budget} waiting for its environments")

    async def _close_envs(self, *, finished: bool) -> None:
        if self._stage is not None:
            await self._stage.aclose(finished=finished)

    def _means(self) -> tuple[Policy, list[EnvExtensionSpec]]:
        settings = self._installation.settings
        policy = Policy(
            retry_waits=settings.retry_waits, silence=settings.silence, writable=settings.writable
        )
        return policy, list(self._installation.plugins.env_extensions.values())

    def _sign(self) -> None:
        signature = Signature(self._installation.history.path(self._stream.run))
        signature.sign(owns_signals=self._stop is None)
        self._opened.callback(signature.remove)
        if self._stop is not None:
            self._services.spawn(_stop_on_request(signature, self._stop))

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(_HEARTBEAT_SECONDS)
            self._stream.emit(events.Heartbeat(usage=self.ledger.usage_json()))
            if (record := self._stream.record) is not None:
                await anyio.to_thread.run_sync(record.sync)


async def _stop_on_request(signature: Signature, stop: Callable[[], None]) -> None:
    await signature.until_requested()
    stop()
