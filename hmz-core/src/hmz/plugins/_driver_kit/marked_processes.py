"""Ending some of a shared server's commands, known by a variable that survives `setsid`."""

from contextlib import suppress

from hmz.flows.errors import EnvError
from hmz.plugins._machines import Machine

# Several rounds, since one may fork while it is being found.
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
_SECONDS = 3


async def end_marked(machine: Machine, variable: str, pattern: str) -> None:
    """SIGKILL each process whose `variable` starts as the extended regular expression `pattern`.

    It must match only values of your own making, such as ids. A machine that is lost is no error.
    """
    if not pattern:
        raise ValueError(f"an empty pattern would end every process that has {variable}")
    # The parentheses also keep the search from finding its own command line.
    argv = ["/bin/sh", "-c", _KILL_MARKED, "hmz", f"{variable}=({pattern})"]
    with suppress(EnvError):
        await machine.run(argv, cwd="/", timeout=_SECONDS)
