"""Claude Code's running totals, turned into what is new."""

from collections import Counter
from collections.abc import Iterator

from hmz.plugins import Json, Spend

_COUNTS = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")


class Meter:
    """The totals of one process, for each model. They cover subagents and the goal's judge."""

    def __init__(self) -> None:
        self.readings = 0
        """How many times the totals have risen."""
        self._tokens: Counter[tuple[str, str]] = Counter()
        self._dollars: dict[str, float] = {}

    def advance(self, totals: Json) -> list[Spend]:
        """What `totals` holds beyond all earlier ones. A reading that arrives late adds nothing."""
        spends = list(self._differences(totals))
        self.readings += bool(spends)
        return spends

    def _differences(self, totals: Json) -> Iterator[Spend]:
        for model, total in totals.items():
            tokens = Counter({(model, count): total.get(count, 0) for count in _COUNTS})
            new = tokens - self._tokens
            self._tokens |= tokens
            billed = self._dollars.get(model, 0.0)
            self._dollars[model] = max(billed, total.get("costUSD", 0.0))
            if new or self._dollars[model] > billed:
                fresh, output, cache_read, cache_write = (new[model, count] for count in _COUNTS)
                yield Spend(
                    model=model,
                    input_tokens=fresh,
                    output_tokens=output,
                    cache_read_tokens=cache_read,
                    cache_write_tokens=cache_write,
                    # Rounded, or a limit that is reached exactly could be missed by 1e-19.
                    cost=round(self._dollars[model] - billed, 12),
                )
