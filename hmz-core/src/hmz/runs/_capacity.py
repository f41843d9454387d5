"""How much of this machine a run's agents may use."""

import os
import resource
from contextlib import suppress
from pathlib import Path

# The rest is for hmz itself, the flow, and the commands that agents run.
_SHARE = 0.75
# Where a container sees its own limit, under cgroups v2 and v1.
_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def spare_open_files() -> int | None:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return None if limit == resource.RLIM_INFINITY else int(limit * _SHARE)


def spare_memory() -> int:
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in _MEMORY_LIMITS:
        with suppress(OSError, ValueError):
            sizes.append(int(Path(file).read_text()))
    return int(min(sizes) * _SHARE)
