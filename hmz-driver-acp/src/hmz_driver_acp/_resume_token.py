"""A conversation's id: the CLI's session id, plus what else is needed to resume it."""

import json
from typing import NamedTuple

from hmz.flows.errors import SessionError


class ResumeToken(NamedTuple):
    session: str
    workdir: str
    """Checked on resume, because a CLI that is resumed elsewhere may keep working here."""
    has_replies: bool
    """If False, the CLI may not have stored the session, and starting a new one loses nothing."""
    cost: float = 0.0
    """The session's dollars so far, which ACP reports as a running total."""

    @classmethod
    def parse(cls, id: str) -> "ResumeToken":
        try:
            return cls(*json.loads(id))
        except (TypeError, ValueError):
            raise SessionError(f"{id!r} is not the id of an ACP session") from None

    def __str__(self) -> str:
        return json.dumps(self if self.cost else self[:-1])
