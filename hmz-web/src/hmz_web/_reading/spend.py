"""What all runs have spent, by day and by model."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

from hmz.plugins import events
from hmz.sdk import History
from hmz_web._reading.record_cache import RecordCache

DAYS = 30


@dataclass
class Amount:
    cost: float = 0.0
    input_tokens: int = 0
    output_tokens: int = 0
    priced: bool = True

    def add(self, other: "Amount") -> None:
        self.cost += other.cost
        self.input_tokens += other.input_tokens
        self.output_tokens += other.output_tokens
        self.priced &= other.priced


@dataclass(frozen=True)
class Spend:
    total: Amount
    by_day: dict[date, Amount]
    """Every one of the last `DAYS` days, oldest first."""
    by_model: dict[str, Amount]
    """The most expensive first."""


class SpendReader:
    def __init__(self, history: History) -> None:
        self._history = history
        self._cache = RecordCache(history, self._read_run)

    def recent(self) -> Spend:
        """Return the spend of the last `DAYS` days, in this machine's time zone."""
        days = [date.today() - timedelta(days=ago) for ago in reversed(range(DAYS))]
        total, by_day = Amount(), {day: Amount() for day in days}
        by_model: dict[str, Amount] = defaultdict(Amount)
        for amounts in self._cache.values(datetime.combine(days[0], time.min).timestamp()):
            for (day, model), amount in amounts.items():
                if day in by_day:
                    for into in (total, by_day[day], by_model[model]):
                        into.add(amount)
        return Spend(total, by_day, dict(sorted(by_model.items(), key=lambda one: -one[1].cost)))

    def _read_run(self, run: str) -> dict[tuple[date, str], Amount]:
        amounts: dict[tuple[date, str], Amount] = defaultdict(Amount)
        for _, spent in self._history.numbered(run, events.Spent):
            read = spent.input_tokens + spent.cache_read_tokens + spent.cache_write_tokens
            amount = Amount(spent.cost or 0.0, read, spent.output_tokens, spent.cost is not None)
            amounts[date.fromtimestamp(spent.at), spent.model].add(amount)
        return amounts
