"""Killing one session's commands in a shared server, found by an inherited variable."""

import logging

from hmz.flows.errors import EnvError
from hmz.plugins._driver_kit.failures import suppress_and_log
from hmz.plugins._machines import Machine

logger = logging.getLogger("hmz.driver")

# Several passes, because a process may fork between being found and being killed.
_KILL_MARKED = r"""
for round in 1 2 3 4 5; do
    if [ -e /proc/self/environ ]; then
        pids=$(grep -lsE "$1" /proc/[0-9]*/environ | cut -d/ -f3)
    else
        pids=$(ps axeww -o pid= -o command= | awk -v mark="$1" '$0 ~ mark { print $1 }')
    fi
    [ -n "$pids" ] || break
    kill -9 $pids
done
"""
_TIMEOUT_SECONDS = 3


async def end_marked(machine: Machine, variable: str, pattern: str) -> None:
    """SIGKILL each process on `machine` that has a matching environment variable.

    This finds commands that have left their process group. If the machine is unreachable,
    nothing happens.

    Args:
        machine: Where the processes run.
        variable: The variable's name.
        pattern: An extended regular expression for the start of its value. It must match only
            values that you created, such as session ids.

    Raises:
        ValueError: `pattern` is empty.
    """
    if not pattern:
        raise ValueError(f"an empty pattern would end every process that has {variable}")
    # The parentheses also keep the search from finding its own command line.
    argv = ["/bin/sh", "-c", _KILL_MARKED, "hmz", f"{variable}=({pattern})"]
    with suppress_and_log(logger, f"killing the processes that have {variable}", EnvError):
        await machine.run(argv, cwd="/", timeout=_TIMEOUT_SECONDS)
