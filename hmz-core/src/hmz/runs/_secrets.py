"""Keeping accounts' values out of events, in a way that a resumed run can undo."""

import json
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

# Hiding a folder's or a model's name only spoils the transcript, and a short value matches by luck.
_PLAIN_VARIABLE = re.compile(r"(^|_)(DIR|HOME|PATH|MODEL|REGION|PROFILE|MS)$")
_SHORTEST = 8


class Secrets:
    """Each value is swapped for `[secret ACCOUNT.VARIABLE]`."""

    def __init__(self, accounts: Mapping[str, Mapping[str, str]]) -> None:
        values: dict[str, str] = {}
        for account, variables in accounts.items():
            for name, value in variables.items():
                if len(value) >= _SHORTEST and not _PLAIN_VARIABLE.search(name):
                    # State is JSON text, in which a quote or a backslash is spelled otherwise.
                    values[f"[secret {account}.{name} as JSON]"] = json.dumps(value)[1:-1]
                    values[f"[secret {account}.{name}]"] = value
        self.conceal = _swapping({value: mark for mark, value in values.items()})
        self.reveal = _swapping(values)


def _swapping(swaps: Mapping[str, str]) -> Callable[[Any], Any]:
    if not swaps:
        return lambda value: value
    pattern = re.compile("|".join(map(re.escape, sorted(swaps, key=len, reverse=True))))
    return lambda value: in_strings(value, partial(pattern.sub, lambda found: swaps[found[0]]))


def in_strings(value: Any, change: Callable[[str], str]) -> Any:
    """`value` with `change` applied to every string in it."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, Mapping):
        return {change(str(key)): in_strings(item, change) for key, item in value.items()}
    return (
        [in_strings(item, change) for item in value] if isinstance(value, list | tuple) else value
    )
