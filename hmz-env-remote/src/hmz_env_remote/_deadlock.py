"""Whether a queued job could never start, whoever else left the cluster.

A run keeps each job until it has them all, so they can be in one another's way for ever. Slurm
gives that the same reasons as any wait. Whatever cannot be read here counts as room.
"""

import getpass
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from hmz.plugins import Machine
from hmz_env_remote._clients import ask, ask_table

_JOB_FIELDS = "JobID State NodeList Partition QOS Account tres-alloc tres-per-node"
_NODE_FIELDS = "NodeList StateCompact CPUs Memory AllocMem Gres OverSubscribe"
_IN_SERVICE = re.compile(r"(idle|mix|alloc|comp|plnd)[+~#-]?")
_MEBIBYTES = {"K": 1 / 1024, "": 1, "M": 1, "G": 1024, "T": 1024**2}
_NOWHERE_ELSE = re.compile(r"node configuration is not available|Invalid node name")
# From a reason for waiting to the name of its limit in `scontrol show assoc_mgr`.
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
    """By Slurm's names for resources, with memory in MiB."""


async def is_stalemate(
    here: Machine, job: str, options: Sequence[str], reason: str, held: Collection[str]
) -> bool:
    """`job` was asked for with `options` and waits for `reason`. The run also has those `held`."""
    limit = next((name for one, name in _LIMITS.items() if re.fullmatch(one, reason)), None)
    if not (limit or held):
        return False
    rows = await ask_table(here, "squeue", f"--jobs={','.join([job, *held])}", fields=_JOB_FIELDS)
    jobs = {row[0]: _read_job(row) for row in rows}
    queued = jobs.pop(job, None)
    if queued is None or queued.state != "PENDING":
        return False
    running = [one for one in jobs.values() if one.state == "RUNNING"]
    if limit and await _is_over(here, limit, reason.startswith("Assoc"), queued, running):
        return True
    return await _has_no_node(here, options, queued, running)


def _read_job(row: list[str]) -> _Job:
    id, state, node, partition, qos, account, resources, per_node = row
    size = Counter(
        {
            name: int(float(amount) * _MEBIBYTES[unit])
            for name, amount, unit in re.findall(r"([^,=]+)=([\d.]+)([KMGT]?)", resources)
        }
    )
    # Not every cluster accounts for GPUs.
    size |= Counter({"gres/gpu": _gpus(per_node), "jobs": 1})
    # Jobs may share a node, so these do not add up.
    del size["node"]
    return _Job(id, state, node, partition, qos, account, size)


def _gpus(gres: str) -> int:
    return sum(map(int, re.findall(r"gpu:(?:[^:,(]+:)?(\d+)", gres)))


def _total(jobs: Collection[_Job]) -> Counter[str]:
    return sum((job.size for job in jobs), Counter())


async def _has_no_node(
    here: Machine, options: Sequence[str], queued: _Job, running: list[_Job]
) -> bool:
    if not running:
        return False
    partition = f"--partition={queued.partition}"
    full = set()
    for node, state, *shape in await ask_table(
        here, "sinfo", "--Node", partition, fields=_NODE_FIELDS
    ):
        ours = [job for job in running if job.node == node]
        if _is_too_small(shape, _total([queued, *ours])):
            full |= {job.node for job in ours}
        elif not _IN_SERVICE.fullmatch(state):
            # It may come back, though the trial below would leave it out.
            return False
    if not full:
        return False
    # Slurm itself knows best which of the other nodes suit the job's options.
    already = await ask(here, "squeue", "--noheader", f"--jobs={queued.id}", "--format=%x")
    excluded = ",".join([*sorted(full), *(already.text or "").split()])
    trial = await ask(here, "srun", "--test-only", *options, f"--exclude={excluded}", "true")
    return bool(_NOWHERE_ELSE.search(trial.complaint))


def _is_too_small(shape: list[str], wanted: Counter[str]) -> bool:
    cpus, memory, allotted, gres, sharing = shape
    if not all(map(str.isdigit, (cpus, memory, allotted))):
        return False
    return (
        (wanted["cpu"] > int(cpus) and not sharing.startswith(("FORCE", "YES")))
        # A cluster that does not schedule memory allots none.
        or (wanted["mem"] > int(memory) and int(allotted) > 0)
        or wanted["gres/gpu"] > _gpus(gres)
    )


async def _is_over(
    here: Machine, limit: str, of_association: bool, queued: _Job, running: list[_Job]
) -> bool:
    if of_association:
        records = ["flags=assoc", f"accounts={queued.account}", f"users={getpass.getuser()}"]
        counted = [job for job in running if job.account == queued.account]
    else:
        partition = await ask(here, "scontrol", "show", "partition", queued.partition)
        if partition.text is None:
            return False
        its_own = re.findall(r"\bQoS=(?!N/A)(\S+)", partition.text)
        records = ["flags=qos", f"qos={','.join([queued.qos, *its_own])}"]
        counted = [
            job
            for job in running
            if job.qos == queued.qos and (job.partition == queued.partition or not its_own)
        ]
    listed = await ask(here, "scontrol", "show", "assoc_mgr", *records)
    # Where several records set one limit, only one may be in force, so the widest is taken.
    most: Counter[str] = Counter()
    for value in re.findall(rf"\b{limit}=(\S+)", listed.text or ""):
        for name, amount in re.findall(r"(?:^|,)(?:([^,=]+)=)?(\d+)\(", value):
            most[name or "jobs"] = max(most[name or "jobs"], int(amount))
    wanted = _total([queued, *counted])
    return any(wanted[name] > amount for name, amount in most.items())
