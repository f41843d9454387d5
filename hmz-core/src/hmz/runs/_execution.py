"""The one path that every run takes, on real CLIs and on fakes."""

import asyncio
import logging
import math
import os
import platform
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any

import anyio.to_thread

from hmz._utils.text import dollars
from hmz._utils.variables import exported
from hmz.config import options_over, options_to_record, price, read_options
from hmz.engine import (
    Artifacts,
    Call,
    CostCeiling,
    Engine,
    Ledger,
    check_agent_ready,
    describe,
    warn_of_unverified,
)
from hmz.flows import Budget, DurationExceeded, RecordError
from hmz.plugins import Machine, RunObserver, Workspace, events, implementation_of
from hmz.records import ControlServer, PidFile, Record, Redactor, log_to_file, logging_run
from hmz.runs._control import handle_request
from hmz.runs._dependencies import Environments, RunDependencies
from hmz.runs._event_bus import EventBus
from hmz.runs._installation import Installation
from hmz.runs._log_capture import capture_log
from hmz.runs._plan import Plan, make_plan
from hmz.runs._provenance import head_commit, hmz_version
from hmz.runs._questions import Questions
from hmz.runs._request import RunRequest
from hmz.runs._resolve_agents import clis_of
from hmz.runs._services import RunServices
from hmz.runs._source_changes import SourceChanges
from hmz.runs._stdout_capture import StdoutCapture

logger = logging.getLogger("hmz.run")

_HEARTBEAT_SECONDS = 15
_CEILING_TIMES_LIMIT = 2


class Execution:
    """Opens what a run needs and calls its flow. `aclose` undoes as much as `execute` has done.

    Args:
        stop: Stops the run. It is given only when signals do not, for `hmz runs stop` to use.
    """

    def __init__(
        self,
        request: RunRequest,
        installation: Installation,
        dependencies: Callable[[], RunDependencies],
        bus: EventBus,
        stop: Callable[[], None] | None,
    ) -> None:
        self.ledger = Ledger.blank()
        self.artifacts = Artifacts(bus.emit, {})
        self.questions = Questions(request.person, bus.emit)
        self.engine: Engine | None = None
        self.call: Call | None = None
        self.machines: list[Machine] = []
        self.pid_file: PidFile | None = None
        self.abandoned: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        """Receives the reason for the stop when a stopped flow does not return."""
        self._request = request
        self._installation = installation
        self._dependencies = dependencies
        self._bus = bus
        self._stop = stop
        self._stack = AsyncExitStack()
        self._is_finished = self._has_passed = self._has_max_cost = False
        self._observers: list[RunObserver] = []
        self._socket_error: OSError | None = None
        self.log = ExitStack()
        """Holds the debug log, which its owner closes after the run's last event."""

    @property
    def has_begun(self) -> bool:
        """Whether every check has passed, and the flow's own code has been called."""
        return self.call is not None and self.call.number > 0

    async def execute(self) -> Any:
        """Run the flow, and return what it returned."""
        request, installation, bus, stack = (
            self._request,
            self._installation,
            self._bus,
            self._stack,
        )
        dependencies = self._dependencies()
        records = dependencies.records
        bus.redactor = Redactor(dependencies.accounts)
        bus.subscribe(dependencies.observers)

        # Lock the record of a resumed run, and take its id and folder.
        record = resumed = previous = None
        if request.resume:
            record, resumed = records.reopen(request, bus.redactor)
            stack.callback(self._close_if_unused, record)
            bus.run = resumed.started.run
            self.artifacts.values.update(resumed.artifacts)
            self.questions.last_number = resumed.last_question
            if dependencies.records_arguments:
                previous = resumed.started
        options: dict[str, Any] = {}
        if dependencies.records_arguments:
            options = read_options(request.options, installation.folder)
            options = options_over(previous.options if previous else {}, options)
            folder = previous.folder if previous else installation.folder
            installation = installation.for_run(folder, options)
            options = options_to_record(installation.settings, options)

        logging_run.set(bus.run)
        self._start_log(dependencies)
        if dependencies.captures_prints:
            stack.callback(StdoutCapture(bus, echo=request.echo_prints).close)
        capture_log(bus)
        services = RunServices(installation, bus.emit, bus.run, resumed.pins if resumed else None)
        stack.push_async_callback(services.aclose)
        for spec in dependencies.run_observers:
            observer = implementation_of(spec.name, spec.implementation)(services)
            self._observers.append(observer)
            bus.subscribe({observer.observe: f"the plugin {spec.name}"})
        if resumed:
            self._write_pid_file(records.pid_file(bus.run), services)
            bus.subscribe({SourceChanges(resumed.sources, bus.emit): "the check of the source"})

        # Load the flow, and check all that can be checked without a machine.
        loader = installation.loader(services)
        stack.callback(loader.close)
        ref = previous.flow if previous and request.ref is None else request.ref or ""
        flow = request.loaded_flow or await loader.fetch(ref, None)
        loader.hold(flow)
        plan = make_plan(request, flow, previous, dependencies, installation)
        for notice in plan.notices:
            bus.emit(notice)
        for warning in dependencies.warnings:
            services.notify(warning, "warning")
        environments = dependencies.resolve_envs(flow, plan.envs, services)
        usage = resumed.usage if resumed and previous else self.ledger.usage_json()
        self._open_ledger(plan.budget, options.get("max_cost"), usage, is_resumed=bool(previous))
        self._has_max_cost = "max_cost" in options
        self.ledger.is_priced = resumed.priced if resumed and previous else True

        # Start the record. Until now, events have been held back.
        started = plan.started_event(
            ref=ref,
            origin=previous.origin if previous else request.origin(loader),
            folder=installation.folder,
            usage=usage,
            options=options,
            resumed=resumed is not None,
        )
        started.priced, started.version = self.ledger.is_priced, hmz_version()
        started.quiet = (
            bool(previous and previous.quiet) if request.quiet is None else request.quiet
        )
        if dependencies.records_arguments:
            started.commit = await head_commit(installation.folder)
        if not resumed:
            header = replace(started, task=bus.redactor.redact(started.task))
            record = records.create(bus.run, header)
            stack.callback(self._discard_if_never_started)
            self._write_pid_file(records.pid_file(bus.run), services)
        bus.start(record, started)
        services.spawn(self._send_heartbeats())
        await self._open_control_socket()
        if self.questions.is_detached:
            self.detach()
        stack.callback(lambda: self.artifacts.list_work(services.pins, run_passed=self._has_passed))

        # Open the environments, and check that each agent can work there.
        stack.push_async_callback(lambda: environments.aclose(finished=self._is_finished))
        local, workspaces = await self._open_before_deadline(environments, plan)
        # The run's folder is unused if every environment role was given another.
        used = [*workspaces.values()]
        if not used or flow.env_roles.keys() - workspaces.keys():
            used.append(local)
        for warning in records.claim(bus.run, [one.workdir for one in used if one.is_local]):
            services.notify(warning, "warning")
        if request.chdir:
            # Never change back: a stopped flow's thread must not clean up in the user's checkout.
            os.chdir(local.workdir)
            stack.enter_context(exported(local.variables))
        engine = self.engine = Engine(
            config=dependencies.engine_config(installation.settings),
            services=services,
            emit=bus.emit,
            resolver=loader,
            local=local,
            ledger=self.ledger,
            artifacts=self.artifacts,
            price=partial(price, installation.settings.prices),
            extensions=dependencies.extensions,
            session_hooks=dependencies.session_hooks,
            hide=bus.late_secrets.add,
            person=self.questions,
            abandoned=self.abandoned,
            saved_state=resumed.state if resumed else {},
            last_number=resumed.last_number if resumed else 0,
            is_recorded=record is not None,
        )
        stack.push_async_callback(lambda: engine.aclose(finished=self._is_finished))
        self.machines = list(dict.fromkeys(one.machine for one in (local, *workspaces.values())))
        warn_of_unverified(engine, plan.agents.values())
        for role, agent in plan.agents.items():
            await check_agent_ready(engine, flow.agent_roles[role], agent, self.machines)

        self.call = Call(engine, flow)
        return await self.call.run(plan.task, plan.agents, workspaces, plan.params)

    async def aclose(self, *, finished: bool, passed: bool) -> None:
        """Close everything, last opened first. Unless `finished`, keep what resuming needs."""
        self._is_finished, self._has_passed = finished or self._never_started, passed
        await self._stack.aclose()

    async def close_observers(self) -> None:
        """Wait for the plugins' observers, once they have had the last event."""
        for observer in self._observers:
            try:
                await observer.aclose()
            except Exception as error:
                logger.warning("an observer failed to close", exc_info=True)
                self._bus.emit(events.Notice(text=f"an observer failed: {describe(error)}"))

    def detach(self) -> None:
        """Let questions wait for another process, and give the cost a ceiling if it has none.

        Raises:
            RecordError: The run has no socket, so nobody could answer.
        """
        if error := self._socket_error:
            raise RecordError(
                f"cannot detach the run, since it cannot have a socket beside its record "
                f"({error.strerror or error}): set HMZ_HOME to a short path on a local disk"
            )
        self.questions.is_detached = True
        ceiling = None if self._has_max_cost else self.ledger.add_ceiling(_CEILING_TIMES_LIMIT)
        self._bus.emit(events.Detached(ceiling=ceiling))
        if ceiling is not None:
            text = (
                f"a detached run has a ceiling of twice its cost limit, so turns are cut off at "
                f"{dollars(ceiling)}: --max-cost sets another"
            )
            self._bus.emit(events.Notice(text=text))

    @property
    def _never_started(self) -> bool:
        """Whether this is a new run that was refused. It leaves nothing to resume."""
        return not self.has_begun and not self._request.resume

    def _discard_if_never_started(self) -> None:
        if self._never_started:
            self._bus.discard_record()

    def _close_if_unused(self, record: Record) -> None:
        # Once the bus has the record, it closes it after the last event.
        if self._bus.record is not record:
            record.close()

    def _open_ledger(
        self, budget: Budget, max_cost: float | None, usage: dict[str, Any], *, is_resumed: bool
    ) -> None:
        """Start counting from `usage`. Raise if a resumed run has nothing left to spend."""
        ceiling = None if max_cost is None else CostCeiling(max_cost, before=usage)
        self.ledger = Ledger("the run", budget, ceiling, before=usage)
        self._stack.callback(self.ledger.close)
        if ceiling is not None:
            ceiling.on_overrun = lambda error: self.call.stop(error) if self.call else None
        if is_resumed and (exceeded := self.ledger.exceeded()):
            ledgers = {"--max-cost": ceiling, "budget": Ledger("the run", budget, before=usage)}
            spent = " and ".join(name for name, one in ledgers.items() if one and one.exceeded())
            raise type(exceeded)(f"{exceeded}: give it a larger {spent} to continue")

    def _start_log(self, dependencies: RunDependencies) -> None:
        """Write the debug log if it was asked for, now or before the run was resumed."""
        path = dependencies.records.log_path(self._bus.run)
        if path is None or not (self._request.debug or os.path.exists(path)):
            return

        def warn(error: OSError) -> None:
            text = f"cannot write the debug log {path}: {error.strerror}"
            self._bus.emit(events.Notice(text=text, level="warning"))

        try:
            self.log.enter_context(
                log_to_file(
                    path, self._bus.run, dependencies.accounts, warn, self._bus.late_secrets.hide
                )
            )
        except OSError as error:
            warn(error)
            return
        self._bus.emit(events.Notice(text=f"writing the debug log to {path}"))
        logger.debug(
            "hmz %s, Python %s, %s", hmz_version(), platform.python_version(), platform.platform()
        )
        self._installation.plugins.log_all()

    def _write_pid_file(self, pid_file: PidFile | None, services: RunServices) -> None:
        async def stop_on_request(pid_file: PidFile, stop: Callable[[], None]) -> None:
            await pid_file.wait_for_stop_request()
            stop()

        self.pid_file = pid_file
        if pid_file is not None:
            pid_file.write(handles_signals=self._stop is None)
            self._stack.callback(pid_file.remove)
            if self._stop is not None:
                services.spawn(stop_on_request(pid_file, self._stop))

    async def _open_control_socket(self) -> None:
        if self.pid_file is None:
            return
        try:
            server = await ControlServer.open(
                self.pid_file.record,
                lambda request: handle_request(request, self.engine, self.questions),
            )
        except OSError as error:
            logger.debug("the run has no control socket: %s", error)
            self._socket_error = error
        else:
            self._stack.push_async_callback(server.aclose)

    async def _open_before_deadline(
        self, environments: Environments, plan: Plan
    ) -> tuple[Workspace, dict[str, Workspace]]:
        """Open the environments. The deadline counts a wait in a cluster's queue too."""
        seconds = self.ledger.seconds_left
        with anyio.move_on_after(seconds):
            return await environments.open(
                timedelta(seconds=seconds) if seconds < math.inf else None,
                clis_of(plan.agents.values()),
            )
        raise DurationExceeded(f"the run spent its {plan.budget} waiting for its environments")

    async def _send_heartbeats(self) -> None:
        while True:
            await asyncio.sleep(_HEARTBEAT_SECONDS)
            self._bus.emit(events.Heartbeat(usage=self.ledger.usage_json()))
            if (record := self._bus.record) is not None:
                await anyio.to_thread.run_sync(record.sync)
