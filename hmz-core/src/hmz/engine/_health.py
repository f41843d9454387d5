"""Each agent's recent successes and failures, which decide how its next failure is treated."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from hmz.engine._agent_spec import AgentSpec


class Streak(NamedTuple):
    """Turns that have failed in a row."""

    length: int
    last_at: float


class AgentHealth:
    """Remembers which CLIs have answered, and which agents keep failing."""

    def __init__(self, waits: Sequence[float]) -> None:
        self._waits = waits
        self._working_clis: set[str] = set()
        self._streaks: dict[str, Streak] = {}

    def has_worked(self, agent: AgentSpec) -> bool:
        """Return True if this agent's CLI has answered in this run."""
        return agent.driver.name in self._working_clis

    def succeeded(self, asked: AgentSpec, answering: AgentSpec) -> None:
        self._working_clis.add(answering.driver.name)
        if self._streaks:
            self._streaks.pop(str(asked), None)

    def failed(self, agent: AgentSpec, started_at: float) -> None:
        """Count a failed turn. Turns that ran side by side count once."""
        streak = self._streaks.get(str(agent), Streak(0, started_at))
        length = streak.length + (started_at >= streak.last_at)
        self._streaks[str(agent)] = Streak(length, time.monotonic())

    def delay(self, agent: AgentSpec) -> float:
        """Return the seconds that the agent's next turn should wait."""
        streak = self._streaks.get(str(agent)) if self._streaks else None
        # One failure says nothing about the next prompt.
        if streak is None or streak.length < 2 or not self._waits:
            return 0
        wait = self._waits[min(streak.length - 2, len(self._waits) - 1)]
        return streak.last_at + wait - time.monotonic()
