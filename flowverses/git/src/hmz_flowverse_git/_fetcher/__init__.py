"""Performs one fetch, in its own process and session. Only this package imports dulwich.

The session has no terminal, so ssh and credential helpers cannot prompt. Unlike a thread, the
process can be killed along with its children. It reads one line of JSON from stdin, which keeps
credentials off the command line, and prints one: `[outcome, commit or cause]`.
"""

from typing import Literal


class FetchError(Exception):
    def __init__(self, outcome: Literal["unreachable", "missing", "refused"], cause: str) -> None:
        super().__init__(cause)
        self.outcome = outcome
