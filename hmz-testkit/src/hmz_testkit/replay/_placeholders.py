"""Replace what differs from run to run with placeholders, and put it back."""

import re
from collections.abc import Callable
from typing import Any

_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_ID = re.compile(rf"(?<![0-9a-z])(?:{_UUID}|[0-9a-f]{{8,}})(?![0-9a-z])", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"<[a-z0-9-]+>")


class Placeholders:
    """The placeholders of one test: named ones such as `<home>`, and `<id-1>`, `<id-2>`, ...

    An id is a UUID, or eight or more hex digits. One that the driver sends first is taken to be
    random, and gets a number. One that the CLI prints first is kept, so the driver must send
    exactly that id back.
    """

    def __init__(self) -> None:
        self._values: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._driver_ids: dict[str, str] = {}
        self._cli_ids: set[str] = set()

    def define(self, placeholder: str, value: str) -> None:
        """Let `placeholder` stand for `value`. If it is defined again, `fill` uses the newest."""
        self._values[placeholder] = value
        self._names[value] = placeholder

    def mask(self, data: Any, *, from_driver: bool) -> Any:
        """Return JSON `data` as a recording stores it."""

        def mask_id(match: re.Match[str]) -> str:
            id = match[0]
            if id not in self._driver_ids and id not in self._cli_ids:
                if from_driver:
                    self._driver_ids[id] = f"<id-{len(self._driver_ids) + 1}>"
                    self._values[self._driver_ids[id]] = id
                else:
                    self._cli_ids.add(id)
            return self._driver_ids.get(id, id)

        def mask_text(text: str) -> str:
            for value in sorted(self._names, key=len, reverse=True):
                text = text.replace(value, self._names[value])
            return _ID.sub(mask_id, text)

        return _map_strings(data, mask_text)

    def fill(self, data: Any) -> Any:
        """Return the CLI's recorded output with this run's values in it."""

        def fill_text(text: str) -> str:
            self._cli_ids.update(_ID.findall(text))
            return _PLACEHOLDER.sub(lambda match: self._values.get(match[0], match[0]), text)

        return _map_strings(data, fill_text)


def _map_strings(data: Any, change: Callable[[str], str]) -> Any:
    match data:
        case str():
            return change(data)
        case list():
            return [_map_strings(item, change) for item in data]
        case dict():
            # Sorted, so that the numbers of ids do not depend on the order of keys.
            changed = {key: (change(key), _map_strings(data[key], change)) for key in sorted(data)}
            return dict(changed[key] for key in data)
    return data
