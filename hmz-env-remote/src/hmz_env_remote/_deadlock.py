"""Detects a queued job that could never start, even if everyone else left the cluster.

A run holds each of its jobs until it has them all, so its jobs can block each other forever. Slurm
reports that like any other wait. When something cannot be read, assume the job may start.
"""

import getpass
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from hmz.plugins import Machine
from hmz_env_remote._clients import query_table, run_client

_JOB_FIELDS = "JobID State NodeList Partition QOS Account tres-alloc tres-per-node"
_NODE_FIELDS = "NodeList StateCompact CPUs Memory AllocMem Gres OverSubscribe"
_IN_SERVICE = re.compile(r"(idle|mix|alloc|comp|plnd)[+~#-]?")
_MEBIBYTES = {"K": 1 / 1024, "": 1, "M": 1, "G": 1024, "T": 1024**2}
_NO_SUITABLE_NODE = re.compile(r"node configuration is not available|Invalid node name")
# Maps a pending reason to the name of its limit in `scontrol show assoc_mgr`.
_LIMITS = {
    r"(QOS|Assoc)GrpJobsLimit": "GrpJobs",
    r"(QOS|Assoc)Grp(Cpu|Mem|GRES|Billing)(Limit)?": "GrpTRES",
    r"AssocMaxJobsLimit": "MaxJobs",
    r"QOSMaxJobsPerUserLimit": "MaxJobsPU",
    r"QOSMax(Cpu|Memory|GRES|Billing)PerUser(Limit)?": "MaxTRESPU",
    r"MaxJobsPerAccount": "MaxJobsPA",
    r"Max(Cpu|Memory|GRES|Billing)PerAccount": "MaxTRESPA",
}


class _Job(NamedTuple):
    id: str
    state: str
    node: str
    partition: str
    qos: str
    account: str
    size: Counter[str]
    """Amounts keyed by Slurm's resource (TRES) names, with memory in MiB."""


async def is_deadlocked(
    local: Machine, job: str, options: Sequence[str], reason: str, held: Collection[str]
) -> bool:
    """Return True if `job`, pending for `reason`, can never start while the `held` jobs run."""
    limit = next((name for one, name in _LIMITS.items() if re.fullmatch(one, reason)), None)
    if not (limit or held):
        return False
    rows = await query_table(
        local, "squeue", f"--jobs={','.join([job, *held])}", fields=_JOB_FIELDS
    )
    jobs = {row[0]: _parse_job(row) for row in rows}
    queued = jobs.pop(job, None)
    if queued is None or queued.state != "PENDING":
        return False
    running = [one for one in jobs.values() if one.state == "RUNNING"]
    if limit and await _exceeds_limit(local, limit, reason.startswith("Assoc"), queued, running):
        return True
    return await _has_no_free_node(local, options, queued, running)


def _parse_job(row: list[str]) -> _Job:
    id, state, node, partition, qos, account, resources, per_node = row
    size = Counter(
        {
            name: int(float(amount) * _MEBIBYTES[unit])
            for name, amount, unit in re.findall(r"([^,=]+)=([\d.]+)([KMGT]?)", resources)
        }
    )
    # Not every cluster lists GPUs among a job's allocated resources.
    size |= Counter({"gres/gpu": _gpus(per_node), "jobs": 1})
    # Jobs may share a node, so node counts cannot be summed.
    del size["node"]
    return _Job(id, state, node, partition, qos, account, size)


def _gpus(gres: str) -> int:
    return sum(map(int, re.findall(r"gpu:(?:[^:,(]+:)?(\d+)", gres)))


def _total(jobs: Collection[_Job]) -> Counter[str]:
    return sum((job.size for job in jobs), Counter())


async def _has_no_free_node(
    local: Machine, options: Sequence[str], queued: _Job, running: list[_Job]
) -> bool:
    """Return True if the run's own jobs fill every node that could take `queued`."""
    if not running:
        return False
    partition = f"--partition={queued.partition}"
    full = set()
    for node, state, *node_fields in await query_table(
        local, "sinfo", "--Node", partition, fields=_NODE_FIELDS
    ):
        ours = [job for job in running if job.node == node]
        if _is_too_small(node_fields, _total([queued, *ours])):
            full |= {job.node for job in ours}
        elif not _IN_SERVICE.fullmatch(state):
            # This node may come back, but `srun --test-only` below would not count it.
            return False
    if not full:
        return False
    # Ask Slurm whether any other node fits the job's options.
    already_excluded = await run_client(
        local, "squeue", "--noheader", f"--jobs={queued.id}", "--format=%x"
    )
    excluded = ",".join([*sorted(full), *(already_excluded.stdout or "").split()])
    dry_run = await run_client(
        local, "srun", "--test-only", *options, f"--exclude={excluded}", "true"
    )
    return bool(_NO_SUITABLE_NODE.search(dry_run.stderr))


def _is_too_small(node_fields: list[str], wanted: Counter[str]) -> bool:
    cpus, memory, allocated, gres, sharing = node_fields
    if not all(map(str.isdigit, (cpus, memory, allocated))):
        return False
    return (
        (wanted["cpu"] > int(cpus) and not sharing.startswith(("FORCE", "YES")))
        # A cluster that does not schedule memory reports none as allocated.
        or (wanted["mem"] > int(memory) and int(allocated) > 0)
        or wanted["gres/gpu"] > _gpus(gres)
    )


async def _exceeds_limit(
    local: Machine, limit: str, of_association: bool, queued: _Job, running: list[_Job]
) -> bool:
    """Return True if the run's own jobs exceed this association or QOS limit."""
    if of_association:
        records = ["flags=assoc", f"accounts={queued.account}", f"users={getpass.getuser()}"]
        counted = [job for job in running if job.account == queued.account]
    else:
        partition = await run_client(local, "scontrol", "show", "partition", queued.partition)
        if partition.stdout is None:
            return False
        partition_qos = re.findall(r"\bQoS=(?!N/A)(\S+)", partition.stdout)
        records = ["flags=qos", f"qos={','.join([queued.qos, *partition_qos])}"]
        counted = [
            job
            for job in running
            if job.qos == queued.qos and (job.partition == queued.partition or not partition_qos)
        ]
    listed = await run_client(local, "scontrol", "show", "assoc_mgr", *records)
    # If several records set the limit, only one may be in force, so assume the highest.
    limits: Counter[str] = Counter()
    for value in re.findall(rf"\b{limit}=(\S+)", listed.stdout or ""):
        for name, amount in re.findall(r"(?:^|,)(?:([^,=]+)=)?(\d+)\(", value):
            limits[name or "jobs"] = max(limits[name or "jobs"], int(amount))
    wanted = _total([queued, *counted])
    return any(wanted[name] > amount for name, amount in limits.items())
