"""Sharing what the hard limits have left among the model requests that are in flight.

Under every hard limit, what is spent, lost and held adds up to no more than the limit.
"""

import asyncio
import json
import math
from collections import Counter
from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass, field

from hmz.engine._ledger import HardLimit, Ledger

# A request waits rather than get fewer output tokens than this, while the budget can pay for them.
_LEAST_SHARE = 16_000
# A turn's first claim is this fraction of its equal part, so that later requests find room too.
_SHARES_PER_TURN = 4
_PIN = "reserved for model requests"


@dataclass(frozen=True)
class Rate:
    """What a request uses of one limit, in that limit's units."""

    base: int
    per_token: int

    def amount(self, tokens: int) -> int:
        return self.base + tokens * self.per_token

    def tokens_within(self, amount: int) -> float:
        """Return how many output tokens `amount` pays for, which is negative if not the base."""
        if self.per_token:
            return (amount - self.base) // self.per_token
        return math.inf if amount >= self.base else -1


@dataclass(eq=False, kw_only=True)
class Reservation:
    """One request's claim on the hard limits above `ledger`.

    Attributes:
        rates: By the name of a limit. One that is not named does not apply.
        least: With fewer output tokens than this, it is refused.
        preferred: It waits for this many, or for all that the limits have left.
        most: It needs no more than this many.
        highest_limit: If it cannot have `most`, it gets no more than this many.
        tokens: How many it was granted.
    """

    ledger: Ledger
    rates: Mapping[str, Rate]
    least: int
    preferred: int
    most: int
    highest_limit: float = math.inf
    tokens: int = 0
    held: dict[HardLimit, int] = field(default_factory=dict)

    @property
    def limits(self) -> list[tuple[HardLimit, Rate]]:
        limits = self.ledger.hard_limits
        return [(limit, self.rates[limit.name]) for limit in limits if limit.name in self.rates]

    @property
    def amounts(self) -> dict[str, int]:
        """What it holds, by the name of a limit."""
        return {limit.name: amount for limit, amount in self.held.items()}

    def mark_limit_short_of(self, tokens: int) -> HardLimit | None:
        """Mark as spent, and return, the outermost limit that can never pay for `tokens`."""
        for limit, rate in self.limits:
            if limit.is_spent or rate.tokens_within(limit.left) < tokens:
                limit.mark_spent(needed=rate.amount(tokens))
                return limit
        return None


class Reservations:
    """Grants one run's reservations, in the order of their arrival.

    Args:
        run_ledger: Is told what an earlier process of this run lost, or held when it was killed.
        pins: Where those amounts are recorded.
    """

    def __init__(self, run_ledger: Ledger, pins: MutableMapping[str, str]) -> None:
        self._pins = pins
        self._unsettled: Counter[str] = Counter(json.loads(pins.get(_PIN, "{}")))
        self._waiting: dict[Reservation, asyncio.Future[None]] = {}
        run_ledger.lose(self._unsettled)

    async def hold(self, reservation: Reservation) -> None:
        """Wait until it is granted. Raises `BudgetExceeded` if it never can be."""
        granted = self._waiting[reservation] = asyncio.get_running_loop().create_future()
        self._grant_waiting()
        try:
            await granted
        except asyncio.CancelledError:
            self.release(reservation)
            raise

    def release(self, reservation: Reservation, *, lost: Mapping[str, int] | None = None) -> None:
        """Free what it holds, other than `lost`. Charge its usage first."""
        self._waiting.pop(reservation, None)
        for limit, amount in reservation.held.items():
            limit.held -= amount
        self._unsettled.subtract(reservation.amounts)
        reservation.held = {}
        if lost:
            reservation.ledger.lose(lost)
            self._unsettled.update(lost)
        self._grant_waiting()

    def _grant_waiting(self) -> None:
        # Nobody may take from a limit that an earlier request is waiting for.
        awaited: set[HardLimit] = set()
        for reservation, granted in tuple(self._waiting.items()):
            if granted.cancelled():
                continue
            if spent := reservation.mark_limit_short_of(reservation.least):
                granted.set_exception(spent.error())
            elif self._grant(reservation, awaited):
                granted.set_result(None)
            else:
                continue
            del self._waiting[reservation]
        if (unsettled := +self._unsettled) or _PIN in self._pins:
            self._pins[_PIN] = json.dumps(unsettled, sort_keys=True)

    def _grant(self, reservation: Reservation, awaited: set[HardLimit]) -> bool:
        """Grant it and return True, or else add the limits that it must wait for to `awaited`."""
        limits, most = reservation.limits, reservation.most
        wanted = max(reservation.least, reservation.preferred, _LEAST_SHARE)
        enough = min([most, wanted, *(rate.tokens_within(limit.left) for limit, rate in limits)])
        awaited.update(limit for limit, rate in limits if rate.tokens_within(limit.free) < enough)
        if any(limit in awaited for limit, _ in limits):
            return False
        shares = (
            rate.tokens_within(limit.free // (_SHARES_PER_TURN * max(limit.turns, 1)))
            for limit, rate in limits
        )
        tokens = max(enough, min([most, *shares]))
        reservation.tokens = int(most if tokens == most else min(tokens, reservation.highest_limit))
        reservation.held = {limit: rate.amount(reservation.tokens) for limit, rate in limits}
        for limit, amount in reservation.held.items():
            limit.held += amount
        self._unsettled.update(reservation.amounts)
        return True
