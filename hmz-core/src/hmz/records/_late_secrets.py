"""Secrets that become known during a run, such as those of a role's MCP servers."""

import json
from collections.abc import Mapping
from typing import Any

from hmz.records._redaction import Redactor


class LateSecrets:
    """Redacts values irreversibly: a resumed run reads its record before it knows them."""

    def __init__(self) -> None:
        self._known: dict[str, dict[str, str]] = {}
        self._redactor = Redactor({})

    def __bool__(self) -> bool:
        return self._redactor.has_secrets

    def add(self, owner: str, values: Mapping[str, str]) -> None:
        # The log has JSON inside JSON strings.
        escaped = {name: json.dumps(value)[1:-1] for name, value in values.items()}
        for table in (escaped, dict(values)):
            if table not in self._known.values():
                label = f"{owner}#{len(self._known)}" if owner in self._known else owner
                self._known[label] = table
                self._redactor = Redactor(self._known)

    def hide(self, value: Any) -> Any:
        """Return a copy of a JSON value with a placeholder for each secret."""
        return self._redactor.redact(value)
