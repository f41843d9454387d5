"""A run's transcript: one page of it, and the stream of what follows.

Each server-sent event has its line number in the record as its id, so a new connection starts
after the last one shown.
"""

from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

from anyio import to_thread
from starlette.requests import Request
from starlette.responses import Response

from hmz.flows import RecordError
from hmz_web._pages.event_stream import EventStream, server_event
from hmz_web._pages.requests import is_poll, number, run_of, state_of
from hmz_web._reading.transcript import TranscriptReader
from hmz_web._site import Site


def page(request: Request) -> Response:
    site, state, asked = Site.of(request), state_of(request), request.query_params
    if is_poll(request):
        return site.page("run.html", state=state, tab="transcript")
    reader = _reader(request, state.run.id)
    window = reader.window(number(asked.get("after")), number(asked.get("before")))
    only = {name: number(asked.get(name)) for name in ("session", "call")}
    return site.page("transcript.html", state=state, window=window, names=reader.names, only=only)


async def stream(request: Request) -> Response:
    """Send each entry after `Last-Event-ID` or `after`, and then `end` once the run has ended."""
    site, run = Site.of(request), await to_thread.run_sync(run_of, request)
    after = number(request.headers.get("last-event-id") or request.query_params.get("after"))
    reader = await to_thread.run_sync(_reader, request, run.id)
    render = partial(site.render, "parts/entry.html", run_id=run.id, names=reader.names)

    async def entries() -> AsyncIterator[bytes]:
        # Nothing can be followed past a damaged line, so the page should not try again.
        with suppress(RecordError):
            async for id, event in site.hmz.control(run.id).follow(after=after or 0):
                reader.names.add(event)
                if reader.shows(event):
                    yield server_event("entry", render(number=id, event=event), id)
        yield server_event("end", b"")

    return EventStream(entries())


def _reader(request: Request, run: str) -> TranscriptReader:
    session, call = (number(request.query_params.get(name)) for name in ("session", "call"))
    return TranscriptReader(Site.of(request).hmz.runs, run, session, call)
