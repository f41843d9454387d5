"""Ending the commands of one session, in a server that goes on serving others."""

import uuid
from contextlib import suppress

from hmz.flows.errors import EnvError
from hmz.plugins import Machine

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


class Commands:
    """Those of one server, which `relay/marks.mjs` marks with their sessions in `variable`."""

    def __init__(self, machine: Machine) -> None:
        self.variable = f"HMZ_KIMI_{uuid.uuid4().hex[:12].upper()}"
        self._machine = machine
        self._ran_some: set[str] = set()
        self._closed: set[str] = set()

    def started(self, session: str) -> None:
        self._ran_some.add(session)

    async def end(self, session: str, *, closing: bool) -> None:
        """Spares a command that may be another open session's."""
        if session not in self._ran_some:
            return
        if closing:
            self._closed.add(session)
        mark = f"{self.variable}=(({'|'.join({session, *self._closed})}),)+;"
        with suppress(EnvError):
            argv = ["/bin/sh", "-c", _KILL_MARKED, "hmz", mark]
            await self._machine.run(argv, cwd="/", timeout=_SECONDS)
