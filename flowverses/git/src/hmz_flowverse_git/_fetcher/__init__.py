"""One fetch, in a process and session of its own. Only this package imports dulwich.

With no terminal, neither ssh nor a credential helper can prompt; and unlike a thread, it can be
ended with all that it started. It reads its order as a line of JSON, which keeps credentials off
the command line, and answers with another: `[outcome, commit or cause]`.
"""

from typing import Literal


class Failure(Exception):
    def __init__(self, outcome: Literal["unreachable", "missing", "refused"], cause: str) -> None:
        super().__init__(cause)
        self.outcome = outcome
