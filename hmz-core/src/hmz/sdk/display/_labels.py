"""The names that flows gave their calls and sessions."""

from hmz.plugins import events
from hmz.sdk.display._text import brief

_LABEL_WIDTH = 40


class Labels:
    """The labels of a run's open calls and sessions, each after those of the calls above it.

    Attributes:
        calls: Such as `parser > attempt 2`, by the call's number. Unlabelled ones are left out.
        sessions: The same, by the session's number.
    """

    def __init__(self) -> None:
        self.calls: dict[int, str] = {}
        self.sessions: dict[int, str] = {}

    def add(self, event: events.Event) -> None:
        """Update the labels with the run's next event."""
        label: str = getattr(event, "label", "")
        if not (label or self.calls or self.sessions):
            return
        match event:
            case events.CallStarted() if path := self._path(event.parent, event.label):
                self.calls[event.call] = path
            case events.SessionOpened() if path := self._path(event.call, event.label):
                self.sessions[event.session] = path
            case events.CallEnded():
                self.calls.pop(event.call, None)
            case events.SessionClosed():
                self.sessions.pop(event.session, None)

    def prefix(self, call: int | None) -> str:
        """Return `[LABEL] `, to put before a line of this call, or "" if it has no label."""
        return f"[{self.calls[call]}] " if call in self.calls else ""

    def _path(self, call: int | None, label: str) -> str:
        return " > ".join(filter(None, (self.calls.get(call or 0), brief(label, _LABEL_WIDTH))))
