"""The two things that only Claude Code's transcripts can do: a fork of now, and a goal's fate."""

import json
import uuid
from dataclasses import dataclass

from hmz.flows.errors import SessionError
from hmz.plugins import Completed, Json, Machine, strip_control_codes

# The scripts take the state folder and a session's id. They run where the file is, as it is large.
_FIND = """
for file in "$1"/projects/*/"$2".jsonl; do [ -f "$file" ] && [ ! -L "$file" ] && found=$file; done
[ -n "$found" ] || { echo "it has no transcript in $1" >&2; exit 1; }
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
        """The id of a new session with the history that `session` has now.

        `--fork-session` will not do: it writes nothing until the fork's first turn.
        """
        copy = str(uuid.uuid4())
        done = await self._run(_COPY, session, copy)
        if done.status:
            reason = strip_control_codes(done.stderr.decode(errors="replace")).strip()
            raise SessionError(f"Claude Code's session {session} cannot be forked: {reason}")
        return copy

    async def goal(self, session: str) -> "GoalStatus":
        done = await self._run(_LAST_GOAL, session)
        try:
            record: Json = json.loads(done.stdout)["attachment"]
        except (ValueError, KeyError):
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
    """Where a session's latest goal stands. One that was met is as if there were none."""

    active: bool = False
    impossible: bool = False
    reason: str = ""
