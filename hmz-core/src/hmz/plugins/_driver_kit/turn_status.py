"""Knowing that a turn is stopping, from any task."""

import asyncio

TURN_STOPPED = "The turn was stopped."
"""The reason to give a CLI for refusing a tool call or a request once its turn is stopping."""


class TurnStatus:
    """Tracks whether a turn is stopping. Create it in `Conversation.turn`, in that method's task.

    A spent budget cancels the turn's task from inside `listener.spent`, but the task only sees
    that when it next runs. Another task could allow one more tool call or model request in
    between, so check `is_stopping` before every such answer.
    """

    def __init__(self) -> None:
        self.failure: Exception | None = None
        """The error that the turn should raise. Setting it marks the turn as stopping."""
        self._task = asyncio.current_task()
        self._has_ended = False

    @property
    def is_stopping(self) -> bool:
        """True once the turn has been cancelled, has failed or has ended."""
        is_cancelled = self._task is not None and self._task.cancelling() > 0
        return self._has_ended or self.failure is not None or is_cancelled

    def end(self) -> None:
        """Mark the turn as ended. Call it however the turn ends: the engine may reuse the task."""
        self._has_ended = True
