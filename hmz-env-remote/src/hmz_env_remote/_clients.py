"""Running Slurm's own programs."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass

from hmz.flows.errors import EnvCommandTimeout, EnvFileNotFound
from hmz.plugins import Machine, strip_control_codes

# If hmz runs inside a job, that job's variables would shape ours. The rest filter listings.
_FOREIGN = re.compile(r"SLURM_(?!CONF|JWT|CLUSTERS)|SRUN_|SQUEUE_|SINFO_")
_QUERY_SECONDS = 30


def client_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not _FOREIGN.match(name)}


@dataclass(frozen=True)
class Answer:
    """`text` is None if the program failed."""

    text: str | None = None
    complaint: str = ""


async def ask(here: Machine, *command: str) -> Answer:
    unset = dict.fromkeys(filter(_FOREIGN.match, here.variables))
    with suppress(EnvCommandTimeout, EnvFileNotFound):
        done = await here.run(command, cwd="/", variables=unset, timeout=_QUERY_SECONDS)
        text, complaint = (
            strip_control_codes(one.decode(errors="replace")) for one in (done.stdout, done.stderr)
        )
        return Answer(None if done.status else text, complaint)
    return Answer()


async def ask_table(here: Machine, *command: str, fields: str) -> list[list[str]]:
    """What squeue or sinfo lists, if it answers."""
    shown = ",".join(f"{field}:|" for field in fields.split())
    answer = await ask(here, *command, "--noheader", f"--Format={shown}")
    rows = (line.split("|")[:-1] for line in (answer.text or "").splitlines())
    return [row for row in rows if len(row) == len(fields.split())]
