"""Turning what a flow logs into events, without changing where the program's log goes.

It wraps the factory of log records. A handler on the root logger would stop `basicConfig` from
working, and keep warnings off stderr.
"""

import logging
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

from hmz.flows._runtime import current
from hmz.plugins import events
from hmz.runs._event_bus import EventBus

_bus: ContextVar[EventBus | None] = ContextVar("hmz_log_capture", default=None)
_formatter = logging.Formatter()


def capture_log(bus: EventBus) -> None:
    """Capture what the current task logs, and the tasks and threads that inherit its context."""
    _wrap_record_factory()
    _bus.set(bus)


@cache
def _wrap_record_factory() -> None:
    make_record = logging.getLogRecordFactory()

    def make_and_emit(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record, bus = make_record(*args, **kwargs), _bus.get()
        # hmz's own log has a file of its own, and `makeLogRecord` starts with no name.
        if bus and not bus.is_in_observer and (record.name or "hmz").partition(".")[0] != "hmz":
            # Leave a message that cannot be formatted for the program's handlers to report.
            with suppress(Exception):
                bus.emit(_event_for(record))
        return record

    logging.setLogRecordFactory(make_and_emit)


def _event_for(record: logging.LogRecord) -> events.Logged:
    text = record.getMessage()
    if record.exc_info:
        text += f"\n{_formatter.formatException(record.exc_info)}"
    call = getattr(current.get(), "number", None)
    return events.Logged(call=call, logger=record.name, level=record.levelname, text=text)
