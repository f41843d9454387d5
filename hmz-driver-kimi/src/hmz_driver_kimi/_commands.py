"""Ending the commands of one session, in a server that goes on serving others."""

import uuid

from hmz.plugins import Machine, end_marked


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
        sessions = "|".join({session, *self._closed})
        await end_marked(self._machine, self.variable, f"(({sessions}),)+;")
