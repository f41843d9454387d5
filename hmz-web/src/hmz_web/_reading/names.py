"""The names of a run's calls and sessions, and which call each belongs to."""

from hmz.plugins import events
from hmz.sdk.display import Labels


class Names:
    """Remembers every call and session. Give it the events of `KINDS`, in order."""

    KINDS: tuple[type[events.Event], ...] = (events.CallStarted, events.SessionOpened)

    def __init__(self) -> None:
        self._labels = Labels()
        self._parents: dict[int, int | None] = {}
        self._calls_of_sessions: dict[int, int] = {}

    def add(self, event: events.Event) -> None:
        # `Labels` is not told of endings, at which it would forget.
        if isinstance(event, events.SessionOpened):
            self._calls_of_sessions[event.session] = event.call
            self._labels.add(event)
        elif isinstance(event, events.CallStarted):
            self._parents[event.call] = event.parent
            self._labels.add(event)

    def of_session(self, session: int, role: str) -> str:
        label = self._labels.sessions.get(session)
        return f"{label} · {role}" if label else role

    def of_call(self, call: int | None) -> str:
        return self._labels.calls.get(call or 0, "")

    def is_within(self, event: events.Event, call: int) -> bool:
        """Return True if `event` is from `call`, or from a flow that it called."""
        own = getattr(event, "call", None)
        own = own or self._calls_of_sessions.get(getattr(event, "session", 0))
        while own is not None and own > call:
            own = self._parents.get(own)
        return own == call
