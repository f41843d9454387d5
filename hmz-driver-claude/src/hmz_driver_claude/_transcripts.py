"""Using Claude Code's transcript files to fork a session and to read a goal's outcome.

Their format is not a published interface.
"""

import json
import logging
import uuid
from dataclasses import dataclass

from hmz.flows.errors import SessionError, SessionLost
from hmz.plugins import Completed, Json, Machine, strip_control_codes

logger = logging.getLogger("hmz.driver.claude")

_NOT_FOUND = 3
# Arguments: the state folder and a session id. Transcripts are large, so these run on the machine.
_FIND = """
for file in "$1"/projects/*/"$2".jsonl; do [ -f "$file" ] && [ ! -L "$file" ] && found=$file; done
[ -n "$found" ] || { echo "it has no transcript in $1" >&2; exit 3; }
"""
_COPY = r"""
umask 077
LC_ALL=C sed "s/\"sessionId\":\"$2\"/\"sessionId\":\"$3\"/g" "$found" >"${found%/*}/$3.jsonl"
"""
_LAST_GOAL = """grep -aF '"type":"goal_status"' "$found" | tail -n 1"""


@dataclass(frozen=True)
class Transcripts:
    """The sessions that one account has on one machine."""

    machine: Machine
    state_folder: str

    async def copy(self, session: str) -> str:
        """Copy `session` as it is now, and return the copy's id.

        `--fork-session` cannot do this: it copies nothing until the fork's first turn.
        """
        copy = str(uuid.uuid4())
        done = await self._run(_COPY, session, copy)
        if done.status:
            reason = strip_control_codes(done.stderr.decode(errors="replace")).strip()
            error = SessionLost if done.status == _NOT_FOUND else SessionError
            raise error(f"Claude Code's session {session} cannot be forked: {reason}")
        return copy

    async def goal(self, session: str) -> "GoalStatus":
        done = await self._run(_LAST_GOAL, session)
        try:
            record: Json = json.loads(done.stdout)["attachment"]
        except (ValueError, KeyError) as error:
            logger.debug("no readable goal status for session %s: %r", session, error)
            return GoalStatus()
        impossible = bool(record.get("failed"))
        return GoalStatus(
            active=not (record.get("met") or impossible),
            impossible=impossible,
            reason=record.get("reason") or "",
        )

    async def _run(self, script: str, *arguments: str) -> Completed:
        argv = ["sh", "-c", f"found={_FIND}{script}", "sh", self.state_folder, *arguments]
        return await self.machine.run(argv, cwd="/")


@dataclass(frozen=True)
class GoalStatus:
    """The status of a session's latest goal. A goal that was met looks the same as no goal."""

    active: bool = False
    impossible: bool = False
    reason: str = ""
