"""A form field, as `templates/parts/forms.html` draws it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Field:
    """An empty value means unset."""

    name: str
    label: str
    kind: Literal["text", "number", "integer", "choice", "json"] = "text"
    value: str = ""
    placeholder: str = ""
    help: str = ""
    required: bool = False
    choices: Mapping[str, str] = field(default_factory=dict)
    """The label of each value."""


def with_prefix(prefix: str, values: Mapping[str, str]) -> dict[str, str]:
    """Return the values that are set and whose names start with `prefix`, without it."""
    return {
        name.removeprefix(prefix): text
        for name, text in values.items()
        if name.startswith(prefix) and text.strip()
    }
