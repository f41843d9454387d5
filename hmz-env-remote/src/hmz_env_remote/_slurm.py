"""The `slurm` kind: one allocation per role, with one job step that runs the supervisor."""

import asyncio
import math
import os
import re
import signal
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Annotated

from pydantic import Field

from hmz.flows.errors import EnvConnectionError, EnvUnavailable, InputError
from hmz.plugins import EnvKind, EnvRequest, Fence, Process, Resources, Services, Workspace
from hmz_env_remote._allocation import Allocation
from hmz_env_remote._clients import client_variables
from hmz_env_remote._remote import (
    ConnectionSettings,
    RemoteMachine,
    Seconds,
    SingleLine,
    checked_workdir,
    require_client,
)

_MIB = 1024 * 1024
_PARTITIONS = re.compile(r"(\w[\w.,+-]*)?")
_STEP_OPTIONS = (
    *("--nodes=1", "--ntasks=1", "--cpu-bind=none", "--mpi=none", "--export=ALL", "--chdir=/"),
    # After a lost connection, the previous step may still be running.
    "--overlap",
    # Without this, srun buffers output by line.
    "--unbuffered",
)
# Exit statuses of a program that Slurm killed, directly or under a shell.
_SIGNALLED = {status for one in (signal.SIGTERM, signal.SIGKILL) for status in (-one, 128 + one)}


class SlurmSettings(ConnectionSettings):
    connect_timeout: Seconds = 120
    account: SingleLine | None = None
    qos: SingleLine | None = None
    options: tuple[Annotated[str, Field(pattern=r"^-[^\x00\n]+$")], ...] = ()


class SlurmMachine(RemoteMachine):
    def __init__(self, allocation: Allocation, settings: SlurmSettings) -> None:
        super().__init__(f"Slurm job {allocation.job}", "slurm", settings, client_variables())
        self._allocation = allocation

    async def launch_command(self, python_arguments: Sequence[str]) -> Sequence[str]:
        await self.check_job()
        job = f"--jobid={self._allocation.job}"
        return ["srun", job, *_STEP_OPTIONS, *self.python_command(python_arguments)]

    async def check_job(self) -> None:
        try:
            await self._allocation.check()
        except EnvUnavailable:
            self.available = False
            raise

    async def start(
        self,
        argv: Sequence[str],
        *,
        cwd: str,
        variables: Mapping[str, str | None] | None = None,
        fence: Fence | None = None,
    ) -> Process:
        return _JobProcess(
            await super().start(argv, cwd=cwd, variables=variables, fence=fence), self
        )

    async def resources(self) -> Resources:
        """Return the job's share of its node, even where the cluster does not enforce it."""
        node = await super().resources()

        def granted(name: str) -> int:
            return int(self.variables.get(f"SLURM_{name}", 0))

        cpus = granted("CPUS_ON_NODE") or node.cpu_count
        memory = (granted("MEM_PER_NODE") or granted("MEM_PER_CPU") * cpus) * _MIB
        gpus = granted("GPUS_ON_NODE") or node.gpu_count
        return replace(node, cpu_count=cpus, memory=memory or node.memory, gpu_count=gpus)


class _JobProcess(Process):
    """Wraps a process, to report the end of its job as the cause when Slurm kills it."""

    def __init__(self, process: Process, machine: SlurmMachine) -> None:
        self.stdin, self.stdout, self.stderr = process.stdin, process.stdout, process.stderr
        self._process = process
        self._machine = machine
        self._was_ended = False

    async def wait(self) -> int:
        try:
            status = await self._process.wait()
        except EnvConnectionError:
            await self._check_job()
            raise
        if status in _SIGNALLED:
            await self._check_job()
        return status

    async def end(self, grace: float = 2.0) -> None:
        self._was_ended = True
        await self._process.end(grace)

    async def _check_job(self) -> None:
        if not self._was_ended:
            await self._machine.check_job()


class SlurmKind(EnvKind):
    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._allocations: list[Allocation] = []
        self._machines: list[SlurmMachine] = []

    async def open(self, request: EnvRequest) -> Workspace:
        role, partition = request.role, request.where
        if not _PARTITIONS.fullmatch(partition):
            raise InputError(
                f"{role}: {partition!r} is not a partition: write -e {role}=slurm@PARTITION/PATH"
            )
        settings = self.services.settings.read("slurm", SlurmSettings)
        local = await require_client(request, "salloc", "run hmz on the cluster's login node")
        if not os.path.isdir(self.services.folder / os.path.expanduser(request.workdir)):
            # Only warn: the folder may exist on the compute nodes but not here.
            self.services.notify(
                f"{role}: {request.workdir} is not a folder on this machine; unless the node has "
                "it, the run will be refused after the queue",
                "warning",
            )
        allocation = Allocation(role, local, self.services.notify, self._allocations)
        self._allocations.append(allocation)
        started = time.monotonic()
        await allocation.acquire(_job_options(request, settings))
        waited = timedelta(seconds=round(time.monotonic() - started))
        machine = SlurmMachine(allocation, settings)
        self._machines.append(machine)
        await machine.connect()
        node = machine.variables.get("SLURMD_NODENAME", "its node")
        self.services.notify(f"{role}: {machine.name} runs on {node}, after {waited} in the queue")
        workdir = await checked_workdir(machine, request, str(self.services.folder))
        machine.protect(workdir)
        return Workspace(
            machine=machine, workdir=workdir, backend="slurm", provider=partition, is_local=False
        )

    async def aclose(self, *, finished: bool) -> None:
        try:
            await asyncio.gather(*(machine.aclose() for machine in self._machines))
        finally:
            await asyncio.gather(*(allocation.release() for allocation in self._allocations))


def _job_options(request: EnvRequest, settings: SlurmSettings) -> list[str]:
    """Return salloc's options. The role's come last, because a later option overrides."""
    needs, limit = request.needs, request.time_limit
    wanted = {
        "account=": settings.account,
        "qos=": settings.qos,
        "partition=": request.where,
        "nodes=": 1,
        "ntasks=": 1,
        "cpus-per-task=": needs.cpu_count,
        "mem=": math.ceil(needs.memory / _MIB),
        "gres=gpu:": needs.gpu_count or int(needs.gpu_memory > 0),
        "time=": limit is not None and max(math.ceil(limit / timedelta(minutes=1)), 1),
    }
    options = [f"--{name}{value}" for name, value in wanted.items() if value]
    return [f"--job-name=hmz-{request.role}", *settings.options, *options]
