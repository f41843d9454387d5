"""Choosing the events of one page of a transcript."""

from dataclasses import dataclass
from itertools import islice

from hmz.plugins import events
from hmz.sdk import History
from hmz_web._reading.names import Names

PAGE_SIZE = 200
_SHOWN: tuple[type[events.Event], ...] = (
    events.RunStarted,
    events.RunEnded,
    events.TurnStarted,
    events.TurnEnded,
    events.Said,
    events.ToolCalled,
    events.ToolFinished,
    events.Prompted,
    events.Retrying,
    events.Asked,
    events.Answered,
    events.Unanswered,
    events.HostRefused,
    events.CommandStarted,
    events.CommandEnded,
    events.Printed,
    events.Logged,
    events.Notice,
)


@dataclass(frozen=True)
class Window:
    entries: list[tuple[int, events.Event]]
    has_earlier: bool
    has_later: bool


class TranscriptReader:
    """Reads a run's transcript, or only that of one `session` or one `call`."""

    def __init__(self, history: History, run: str, session: int | None, call: int | None) -> None:
        self._history, self._run = history, run
        self._session, self._call = session, call
        self.names = Names()
        for _, event in history.numbered(run, *Names.KINDS):
            self.names.add(event)

    def shows(self, event: events.Event) -> bool:
        if not isinstance(event, _SHOWN):
            return False
        if self._session is not None:
            return getattr(event, "session", None) == self._session
        return self._call is None or self.names.is_within(event, self._call)

    def window(self, after: int | None, before: int | None) -> Window:
        """Return the page that starts `after` an event's number, or else ends `before` one.

        With neither, return the last page.
        """
        is_backward = after is None
        found = self._history.numbered(
            self._run, *_SHOWN, after=after or 0, before=before, newest_first=is_backward
        )
        entries = list(islice((one for one in found if self.shows(one[1])), PAGE_SIZE + 1))
        has_more, entries = len(entries) > PAGE_SIZE, entries[:PAGE_SIZE]
        if is_backward:
            return Window(entries[::-1], has_earlier=has_more, has_later=before is not None)
        return Window(entries, has_earlier=bool(after), has_later=has_more)
