"""Describes this machine: its home, variables, limits, CPUs, memory and GPUs."""

from __future__ import annotations

import os
import resource
from contextlib import suppress

from . import folders, landlock, seatbelt
from .paths import path_and_parents, read_text, which

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

_FILE_LIMITS = resource.getrlimit(resource.RLIMIT_NOFILE)
_MIB = 1024 * 1024


def describe(variables: Mapping[str, str], run: folders.RunFolders) -> dict[str, object]:
    return {
        "folders": (run.scratch, run.private),
        "run_folder": run.run_folder,
        "home": folders.home_of(variables),
        "variables": dict(variables),
        "can_fence": landlock.abi() > 0 or seatbelt.is_available(),
    }


def raise_file_limit() -> None:
    """Raise the open-file limit. Each process needs five, and the default is 256 or 1,024."""
    soft, hard = _FILE_LIMITS
    # macOS reports no hard limit, but rejects values above this.
    most = 10240 if hard == resource.RLIM_INFINITY else hard
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))


def restore_file_limit() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, _FILE_LIMITS)


def resources(variables: Mapping[str, str]) -> dict[str, int]:
    affinity = getattr(os, "sched_getaffinity", None)
    gpus = _gpu_memories(variables)
    return {
        "cpu_count": len(affinity(0)) if affinity else os.cpu_count() or 1,
        "memory": min(
            [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_memory_limits()]
        ),
        "gpu_count": len(gpus),
        "gpu_memory": min(gpus, default=0),
    }


def _memory_limits() -> Iterator[int]:
    """Yield the memory limits of this process's cgroup and of its ancestors."""
    for line in read_text("/proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        for folder in path_and_parents(group):
            cap = read_text(f"/sys/fs/cgroup/{controllers}{folder}/{name}")
            if cap.isdigit():
                yield int(cap)


def _gpu_memories(variables: Mapping[str, str]) -> list[int]:
    import subprocess

    program = which("nvidia-smi", variables)
    if program is None:
        return []
    query = [program, "--query-gpu=index,uuid,memory.total", "--format=csv,noheader,nounits"]
    try:
        listing = subprocess.check_output(
            query, env=variables, stderr=subprocess.DEVNULL, text=True, timeout=30
        )
    except (OSError, subprocess.SubprocessError):
        return []
    gpus = [line.split(", ") for line in listing.splitlines() if line.count(", ") == 2]
    if "CUDA_VISIBLE_DEVICES" in variables:
        names = variables["CUDA_VISIBLE_DEVICES"].replace(",", " ").split()
        gpus = [gpu for gpu in gpus if gpu[0] in names or gpu[1].startswith(tuple(names))]
    return [int(mebibytes) * _MIB if mebibytes.isdigit() else 0 for _, _, mebibytes in gpus]
