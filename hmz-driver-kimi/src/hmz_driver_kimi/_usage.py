"""Kimi's running totals, as what each reply added."""

from collections.abc import Iterator

from hmz.plugins import Json, Spend
from hmz_driver_kimi._config import Models

_COUNTS = {
    "input_tokens": "inputOther",
    "output_tokens": "output",
    "cache_read_tokens": "inputCacheRead",
    "cache_write_tokens": "inputCacheCreation",
}


class Meter:
    """One session's totals, which Kimi keeps for each agent and carries over resumes and forks."""

    def __init__(self, models: Models) -> None:
        self._models = models
        self._totals: dict[str, Json] = {}

    def advance(self, agent: str, alias: str, usage: Json) -> Iterator[Spend]:
        """What `agent`, now running the model `alias`, has used since its last report."""
        totals: Json = usage.get("byModel") or {}
        before, self._totals[agent] = self._totals.get(agent), totals
        if before is None:
            # Earlier processes billed the rest. `currentTurn` is never stored, so it is ours.
            totals, before = {alias: usage.get("currentTurn") or {}}, {}
        for model, counts in totals.items():
            rise = {
                ours: max(counts.get(theirs, 0) - before.get(model, {}).get(theirs, 0), 0)
                for ours, theirs in _COUNTS.items()
            }
            if any(rise.values()):
                yield Spend(model=self._models.name_of(model), **rise)
