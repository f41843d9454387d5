"""`Vendor`, which describes one vendor's subscription to the stand-in."""

import secrets
from abc import ABC, abstractmethod

from hmz_testkit.model import Reply
from hmz_testkit.sealed import CliSetup


class Vendor(ABC):
    """Where a CLI keeps a subscription's login, and how its vendor words each refusal.

    Attributes:
        hosts: The host names that the stand-in answers for.
        api_key_variables: The sealed variables that would make the CLI ignore its login.
    """

    hosts: tuple[str, ...]
    api_key_variables: tuple[str, ...] = ()

    def new_token(self, expires_at: int) -> str:
        """Return a made-up access token that is unlike any other."""
        return f"made-up-{secrets.token_hex(8)}"

    @abstractmethod
    def login(self, token: str, expires_at: int) -> CliSetup:
        """Return the files and variables of a CLI that is signed in with `token`."""

    @abstractmethod
    def usage_limit(self, resets_at: int) -> Reply:
        """Return the reply to a model request once the plan's usage limit is reached."""

    @abstractmethod
    def missing_model(self, model: str) -> Reply:
        """Return the reply to a request for a model that the plan lacks."""

    def page(self, path: str, limit_resets_at: int | None) -> object:
        """Return the JSON at any other path, such as the usage page, or None for a 404."""
        return None
