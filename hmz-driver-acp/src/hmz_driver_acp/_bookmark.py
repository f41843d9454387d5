"""A conversation's id: the CLI's own, with what else is needed to go on from it."""

import json
from typing import NamedTuple

from hmz.flows.errors import SessionError


class Bookmark(NamedTuple):
    session: str
    workdir: str
    """A CLI that is resumed elsewhere may carry on working here."""
    has_replies: bool
    """Until then a CLI may not have stored the session, and nothing is lost by starting anew."""

    @classmethod
    def read(cls, id: str) -> "Bookmark":
        try:
            return cls(*json.loads(id))
        except (TypeError, ValueError):
            raise SessionError(f"{id!r} is not the id of an ACP session") from None

    def __str__(self) -> str:
        return json.dumps(self)
