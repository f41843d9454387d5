"""Keeping secrets out of events and the log."""

import json
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from hmz._utils.text import without_credentials

# Redacting a folder's or a model's name would only spoil the transcript.
_PUBLIC_VARIABLE = re.compile(r"(^|_)(DIR|HOME|PATH|MODEL|REGION|PROFILE|MS)$")
# A shorter value would match ordinary text by chance.
_MIN_LENGTH = 8
_SECRET_VARIABLE = re.compile(r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL|AUTH|COOKIE|HEADERS", re.I)
# The API keys and login tokens of Anthropic, OpenAI and Moonshot, and JSON web tokens.
API_TOKEN = r"(?:(?<![\w-])|(?<=\\[nt]))(?:sk-[\w-]{16,}|eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*)"


class Redactor:
    """Replaces each account variable's value with `[secret ACCOUNT.VARIABLE]`, reversibly."""

    def __init__(self, accounts: Mapping[str, Mapping[str, str]]) -> None:
        secrets: dict[str, str] = {}
        for account, variables in accounts.items():
            for name, value in variables.items():
                if len(value) >= _MIN_LENGTH and not _PUBLIC_VARIABLE.search(name):
                    # State is JSON text, in which quotes and backslashes are escaped.
                    secrets[f"[secret {account}.{name} as JSON]"] = json.dumps(value)[1:-1]
                    secrets[f"[secret {account}.{name}]"] = value
        self.has_secrets = bool(secrets)
        self.redact = _replacer({value: placeholder for placeholder, value in secrets.items()})
        """Return a copy of a JSON value with a placeholder for each secret."""
        self.restore = _replacer(secrets)
        """Undo `redact`, for a resumed run."""


def inherited_secrets() -> dict[str, str]:
    """Return the variables of this process whose names suggest a secret."""
    return {name: value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)}


def secret_hider() -> Callable[[str], str]:
    """Return a function that irreversibly redacts the secrets in a command's output or an error.

    These are `inherited_secrets`, API tokens and the credentials in URLs.
    """
    redact = Redactor({"$env": inherited_secrets()}).redact
    return lambda text: without_credentials(re.sub(API_TOKEN, "[secret]", redact(text)))


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """Return a JSON value with `change` applied to every string in it."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, Mapping):
        return {change(str(key)): map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_strings(item, change) for item in value]
    return value


def _replacer(replacements: Mapping[str, str]) -> Callable[[Any], Any]:
    if not replacements:
        return lambda value: value
    pattern = re.compile("|".join(map(re.escape, sorted(replacements, key=len, reverse=True))))

    def replace(text: str) -> str:
        return pattern.sub(lambda match: replacements[match[0]], text)

    return lambda value: map_strings(value, replace)
