"""A request's JSON body, in which members can be replaced without touching any other byte."""

import json
import re

from hmz.plugins import Json

_DECODER = json.JSONDecoder()
_PUNCTUATION = re.compile(r"[ \t\n\r]*([{:,}])[ \t\n\r]*")


class JsonBody:
    """A JSON object that has at least one member.

    Raises:
        ValueError: `data` is not one, or repeats a name, which a provider might read differently.
    """

    def __init__(self, data: bytes) -> None:
        self.members: Json = {}
        self._data = data
        self._text = text = data.decode()
        self._spans: dict[str, tuple[int, int]] = {}
        mark, at = self._punctuation(0, "{")
        while mark != "}":
            name, at = _DECODER.raw_decode(text, at)
            _, start = self._punctuation(at, ":")
            if not isinstance(name, str) or name in self.members:
                raise ValueError(f"{name!r} is repeated, or is not a name")
            self.members[name], self._end = _DECODER.raw_decode(text, start)
            self._spans[name] = start, self._end
            mark, at = self._punctuation(self._end, ",}")
        if at < len(text):
            raise ValueError("there is text after the object")

    def with_members(self, changes: Json) -> bytes:
        """Return the body with these members replaced, or added at its end."""
        if not changes:
            return self._data
        edits = []
        for name, value in changes.items():
            text = json.dumps(value, separators=(",", ":"))
            if name in self._spans:
                edits.append((*self._spans[name], text))
            else:
                edits.append((self._end, self._end, f",{json.dumps(name)}:{text}"))
        edited = self._text
        for start, end, text in sorted(edits, reverse=True):
            edited = edited[:start] + text + edited[end:]
        return edited.encode()

    def _punctuation(self, at: int, expected: str) -> tuple[str, int]:
        found = _PUNCTUATION.match(self._text, at)
        if found is None or found[1] not in expected:
            raise ValueError(f"expected {' or '.join(expected)} at character {at}")
        return found[1], found.end()
