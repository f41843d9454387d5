"""Meters, with which a session hook that sees model requests holds them to the hard limits."""

from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias

from hmz.plugins._drivers import Spend

ReplyEnding: TypeAlias = Literal["whole", "cut", "lost"]
"""How a model's reply ended.

`cut` means at `Admission.output_limit`. `lost` means that its end was not seen, so its usage is
only an estimate.
"""


@dataclass(frozen=True, kw_only=True)
class RequestBounds:
    """The most that one model request can use, as far as its body says."""

    model: str
    """In the form of `Spend.model`."""
    input_tokens: int | None
    """None if the provider holds some of the input. A hard cost limit refuses such a request."""
    output_tokens: int | None
    """The request's own limit, if it has one."""
    least_output: int = 1
    """The lowest output limit that the provider accepts."""
    preferred_output: int = 0
    """The request waits rather than get a lower limit, while the budget can pay for this one."""
    takes_output_limit: bool = True
    """False if the provider rejects a request that limits its output."""
    caches_for_an_hour: bool = False
    """Whether it asks for the one-hour cache, whose writes cost more."""


class Admission(Protocol):
    """Permission to send one request, whose cost is reserved until it is settled."""

    @property
    def output_limit(self) -> int | None:
        """The output limit that the request must be given, or None to send it as it is."""

    def settle(self, spend: Spend | None, ending: ReplyEnding = "whole") -> None:
        """Charge what was served, if anything, and free the rest. Only the first call counts.

        Call it before the CLI sees the reply's end. Do not show it the end of a `cut` reply: the
        turn fails, unless the budget has room and the CLI asks again. The rest of a `lost` reply's
        reservation is never freed, since the provider may have served all of it.
        """


class Meter(Protocol):
    """Bills one conversation. The engine implements it."""

    async def admit(self, bounds: RequestBounds) -> Admission:
        """Reserve a request's cost under every hard limit, waiting while others hold the room.

        Raises:
            FlowException: It must not be sent. The session's turn fails with the same error.
        """
