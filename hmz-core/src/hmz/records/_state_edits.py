"""Recording a long value of `ctx.state` as an edit of the one before it.

A `state_edited` line exists only in the file. Its readers and observers get `state_written`.
"""

from typing import Any

from hmz.plugins import events
from hmz.records._text_edits import join_pieces, split_into_pieces

STATE_EDITED = "state_edited"
# An edit of a shorter value would save little, and be harder to read.
_MIN_CHARACTERS = 1024


class StateEdits:
    """The latest long values of the running calls, as a record's writer or reader has seen them."""

    def __init__(self) -> None:
        self._values: dict[str, dict[str, str]] = {}
        self._keys: dict[int, str] = {}

    def add(self, event: events.Event) -> None:
        """Take note of the next event that is in the record."""
        if isinstance(event, events.StateWritten):
            if event.value is not None and len(event.value) >= _MIN_CHARACTERS:
                self._values.setdefault(event.key, {})[event.name] = event.value
            elif event.key in self._values:
                self._values[event.key].pop(event.name, None)
        elif isinstance(event, events.CallStarted) and event.resumable:
            self._keys[event.call] = event.key
        elif isinstance(event, events.CallEnded) and event.call in self._keys:
            self._values.pop(self._keys.pop(event.call), None)

    def to_line(self, event: events.Event) -> dict[str, Any]:
        """Return what to record for `event`: an edit, if it keeps some of a long value."""
        line = event.to_json()
        if not (isinstance(event, events.StateWritten) and event.value):
            return line
        # Forget it until `add`, so that the write after a failed one is whole.
        if old := self._values.get(event.key, {}).pop(event.name, None):
            pieces = split_into_pieces(old, event.value)
            new_characters = sum(len(one) for one in pieces if isinstance(one, str))
            if len(event.value) - new_characters >= _MIN_CHARACTERS // 2:
                del line["value"]
                line.update(type=STATE_EDITED, old_length=len(old), pieces=pieces)
        return line

    def expand(self, line: dict[str, Any]) -> None:
        """Turn a `state_edited` line into a `state_written` one.

        Raises:
            ValueError, LookupError, TypeError: It, or the write before it, is damaged or missing.
        """
        old = self._values[line["key"]][line["name"]]
        if line.pop("old_length") != len(old):
            raise ValueError("the edit is of another value")
        line.update(type=events.StateWritten.type, value=join_pieces(old, line.pop("pieces")))
