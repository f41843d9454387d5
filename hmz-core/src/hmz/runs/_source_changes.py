"""Telling the user that a resumed run is calling code which has changed."""

from collections.abc import Callable, Collection, Mapping

from hmz.plugins import events


class SourceChanges:
    """An observer that warns once of each flow whose source is not what the run last called.

    Args:
        earlier: The digests that each ref had. Flows from different places may share a ref.
    """

    def __init__(
        self, earlier: Mapping[str, Collection[str]], emit: Callable[[events.Event], None]
    ) -> None:
        self._earlier = dict(earlier)
        self._emit = emit

    def __call__(self, event: events.Event) -> None:
        if not (isinstance(event, events.CallStarted) and event.source):
            return
        if event.ref in self._earlier and event.source not in self._earlier[event.ref]:
            del self._earlier[event.ref]
            text = (
                f"the source of {event.ref} has changed since this run last called it: "
                "the new code continues with the old state"
            )
            self._emit(events.Notice(text=text, level="warning"))
