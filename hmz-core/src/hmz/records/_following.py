"""Following a record as it grows. A reader uses only the file, so it cannot hold the run up."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path

from hmz.plugins.events import Event
from hmz.records._record import EventReader, is_locked

_POLL_SECONDS = 0.1
_EVENTS_PER_YIELD = 200


async def follow_record(
    path: Path, *, after: int = 0, with_state: bool = False
) -> AsyncIterator[tuple[int, Event]]:
    """Yield each event past number `after`, with its number, until the run ends."""
    with path.open("rb") as file:
        reader, is_live = EventReader(file, with_state=with_state), True
        while is_live:
            is_live = is_locked(file.fileno())
            for count, event in enumerate(reader.read(after), 1):
                yield reader.number, event
                if count % _EVENTS_PER_YIELD == 0:
                    await asyncio.sleep(0)
            await asyncio.sleep(_POLL_SECONDS if is_live else 0)
