"""Killing the commands of one session, in a server that keeps serving others."""

import uuid

from hmz.plugins import Machine, end_marked


class SessionCommands:
    """One server's commands. `relay/command_marks.mjs` puts each one's session in `variable`."""

    def __init__(self, machine: Machine) -> None:
        self.variable = f"HMZ_KIMI_{uuid.uuid4().hex[:12].upper()}"
        self._machine = machine
        self._sessions_with_commands: set[str] = set()
        self._closed_sessions: set[str] = set()

    def started(self, session: str) -> None:
        self._sessions_with_commands.add(session)

    async def end(self, session: str, *, closing: bool) -> None:
        """Kill the session's commands, except any that another open session may have started."""
        if session not in self._sessions_with_commands:
            return
        if closing:
            self._closed_sessions.add(session)
        sessions = "|".join({session, *self._closed_sessions})
        await end_marked(self._machine, self.variable, f"(({sessions}),)+;")
