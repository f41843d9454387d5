"""The tokens that admit a request. hmz keeps them only in this process's memory."""

import secrets
import time

_ONE_USE_SECONDS = 120


class Tokens:
    """The lasting token, and at most one token that can be exchanged for it once."""

    def __init__(self) -> None:
        self.lasting = secrets.token_urlsafe(24)
        self._one_use = ""
        self._one_use_expires = 0.0

    def issue_one_use(self) -> str:
        self._one_use = secrets.token_urlsafe(24)
        self._one_use_expires = time.monotonic() + _ONE_USE_SECONDS
        return self._one_use

    def is_lasting(self, given: str) -> bool:
        return _is_equal(given, self.lasting)

    def redeem_one_use(self, given: str) -> bool:
        """Return True if `given` is the one-use token, which then stops working."""
        is_valid = time.monotonic() < self._one_use_expires and _is_equal(given, self._one_use)
        if is_valid:
            self._one_use_expires = 0.0
        return is_valid


def _is_equal(given: str, token: str) -> bool:
    return secrets.compare_digest(given.encode(), token.encode())
