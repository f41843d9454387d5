"""Runs Slurm's client programs, such as squeue and sinfo."""

import logging
import os
import re
from dataclasses import dataclass

from hmz.flows.errors import EnvCommandTimeout, EnvFileNotFound
from hmz.plugins import Machine, strip_control_codes

log = logging.getLogger("hmz.env.slurm")

# Variables to hide from the clients. If hmz itself runs in a job, SLURM_* and SRUN_* would change
# the jobs that it starts. SQUEUE_* and SINFO_* would filter listings.
_HIDDEN_VARIABLES = re.compile(r"SLURM_(?!CONF|JWT|CLUSTERS)|SRUN_|SQUEUE_|SINFO_")
_QUERY_SECONDS = 30


def client_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not _HIDDEN_VARIABLES.match(name)}


@dataclass(frozen=True)
class ClientResult:
    """A client program's output. `stdout` is None if it failed."""

    stdout: str | None = None
    stderr: str = ""


async def run_client(local: Machine, *command: str) -> ClientResult:
    unset = dict.fromkeys(filter(_HIDDEN_VARIABLES.match, local.variables))
    try:
        done = await local.run(command, cwd="/", variables=unset, timeout=_QUERY_SECONDS)
    except (EnvCommandTimeout, EnvFileNotFound) as error:
        log.debug("%s failed: %s", command[0], error)
        return ClientResult()
    stdout, stderr = (
        strip_control_codes(one.decode(errors="replace")) for one in (done.stdout, done.stderr)
    )
    if done.status:
        log.debug("%s exited with status %d: %s", command[0], done.status, stderr.strip())
    return ClientResult(None if done.status else stdout, stderr)


async def query_table(local: Machine, *command: str, fields: str) -> list[list[str]]:
    """Return the rows that squeue or sinfo prints for `fields`, or no rows if it fails."""
    shown = ",".join(f"{field}:|" for field in fields.split())
    result = await run_client(local, *command, "--noheader", f"--Format={shown}")
    rows = (line.split("|")[:-1] for line in (result.stdout or "").splitlines())
    return [row for row in rows if len(row) == len(fields.split())]
