"""Turns a role's resources into a container's limits, and reads them back."""

import math
from collections.abc import Iterator
from contextlib import suppress

from hmz.flows import EnvError, ResourceUnmet
from hmz.plugins import Machine, Resources, limits
from hmz_env_container._engine import Engine

_CGROUP = "/sys/fs/cgroup"


def limit_options(engine: Engine, needs: Resources, role: str) -> list[str]:
    """Return the engine's options for `needs`. Raise `ResourceUnmet` if it has less."""
    for wanted, has, unit, scale in (
        (needs.cpu_count, engine.cpu_count, "CPUs", 1),
        (needs.memory, engine.memory, "GiB of memory", 2**30),
    ):
        if wanted > has:
            raise ResourceUnmet(
                f"{role} needs {wanted / scale:g} {unit}, but {engine.name} has {has / scale:g}"
            )
    options = []
    if needs.cpu_count and "cpu" not in engine.rejected_limits:
        options += [f"--cpus={needs.cpu_count}"]
    if needs.memory and "memory" not in engine.rejected_limits:
        options += [f"--{name}={_memory_limit(needs)}" for name in ("memory", "memory-swap")]
    if needs.gpu_count and engine.is_podman:
        options += [f"--device=nvidia.com/gpu={index}" for index in range(needs.gpu_count)]
    elif needs.gpu_count:
        options += [f"--gpus={needs.gpu_count}"]
    return options


async def read_limits(machine: Machine) -> Resources:
    """Return the CPU and memory limits that hold inside a container. Zero means none."""
    cpu = await _numbers(machine, "cpu.max") or [
        *await _numbers(machine, "cpu/cpu.cfs_quota_us"),
        *await _numbers(machine, "cpu/cpu.cfs_period_us"),
    ]
    memory = await _numbers(machine, "memory.max") or await _numbers(
        machine, "memory/memory.limit_in_bytes"
    )
    cpu_count = math.ceil(cpu[0] / cpu[1]) if len(cpu) == 2 else 0
    return Resources(cpu_count=cpu_count, memory=memory[0] if memory else 0)


def ignored_limits(needs: Resources, held: Resources) -> Iterator[str]:
    """Yield a description of each limit that was asked for, and does not hold."""
    if needs.cpu_count and not 0 < held.cpu_count <= needs.cpu_count:
        yield f"{needs.cpu_count} CPU{'s' * (needs.cpu_count > 1)}"
    if needs.memory and not 0 < held.memory <= _memory_limit(needs):
        yield f"{needs.memory / 2**30:g} GiB of memory"
    if needs.gpu_count and held.gpu_count > needs.gpu_count:
        yield f"{needs.gpu_count} GPU{'s' * (needs.gpu_count > 1)}"


def _memory_limit(needs: Resources) -> int:
    """Round up, because the kernel rounds down to a page, which would be less than is needed."""
    return math.ceil(needs.memory / limits.MIB) * limits.MIB


async def _numbers(machine: Machine, file: str) -> list[int]:
    with suppress(EnvError):
        words = (await machine.read(f"{_CGROUP}/{file}")).split()
        return [int(word) for word in words if word.isdigit()]
    return []
