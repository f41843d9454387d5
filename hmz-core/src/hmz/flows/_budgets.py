"""Limits on what a run, a call or a turn may spend, and what it did spend."""

import math
from dataclasses import dataclass
from datetime import timedelta

from hmz.flows._model_methods import ModelMethods

LIMITS = ("duration", "cost", "output_tokens")
_LONGEST_SECONDS = timedelta.max.total_seconds()


@dataclass(frozen=True, kw_only=True)
class Graceful(ModelMethods):
    """For each limit, whether a running turn may finish once that limit is spent."""

    duration: bool = True
    cost: bool = True
    output_tokens: bool = True


@dataclass(frozen=True, kw_only=True)
class Usage(ModelMethods):
    """Time taken, US dollars, and output tokens."""

    duration: timedelta = timedelta()
    cost: float = 0.0
    output_tokens: int = 0


@dataclass(frozen=True, kw_only=True)
class Budget(ModelMethods):
    """Limits on what a run, a call or a turn may spend. A limit is spent when usage reaches it.

    Attributes:
        duration: A deadline, not a sum: calls that run at once share the same minutes.
        cost: US dollars. `math.inf` means no limit, here and for the other two.
        output_tokens: Output tokens, including reasoning.
        graceful: Whether a running turn may finish once a limit is spent.

    Raises:
        ValueError: No limit is given, or one is negative.
    """

    duration: timedelta | None = None
    cost: float | None = None
    output_tokens: float | None = None
    graceful: bool | Graceful = True

    def __post_init__(self) -> None:
        given = {name: limit for name in LIMITS if (limit := getattr(self, name)) is not None}
        if not given:
            raise ValueError("a budget needs a limit: duration, cost or output_tokens")
        for name, limit in given.items():
            is_span = name == "duration" and isinstance(limit, timedelta)
            amount = limit.total_seconds() if is_span else limit
            if isinstance(amount, bool) or not isinstance(amount, int | float) or not amount >= 0:
                raise ValueError(f"a budget's {name} must be zero or more, not {limit!r}")
            if name == "duration" and not is_span:
                span = timedelta.max if amount >= _LONGEST_SECONDS else timedelta(seconds=amount)
                object.__setattr__(self, name, span)
        if not isinstance(self.graceful, bool | Graceful):
            raise ValueError(f"graceful must be True, False or a Graceful, not {self.graceful!r}")

    @property
    def graces(self) -> Graceful:
        """`graceful`, limit by limit."""
        return Graceful(**{name: self.is_graceful(name) for name in LIMITS})

    def limit(self, name: str) -> float:
        """Return one limit as a number (a duration in seconds), or infinity if it is not set."""
        limit: timedelta | float | None = getattr(self, name)
        if limit is None or limit == timedelta.max:
            return math.inf
        return limit.total_seconds() if isinstance(limit, timedelta) else limit

    def is_graceful(self, name: str) -> bool:
        """Return True if a running turn may finish once the limit `name` is spent."""
        if isinstance(self.graceful, Graceful):
            return bool(getattr(self.graceful, name))
        return self.graceful

    def __str__(self) -> str:
        shapes = {"cost": "${:g}", "output_tokens": "{:,.0f} output tokens", "duration": "{:.9g}s"}
        limits = {name: limit for name in shapes if (limit := self.limit(name)) < math.inf}
        return " and ".join(shapes[name].format(limits[name]) for name in limits) or "no limit"
