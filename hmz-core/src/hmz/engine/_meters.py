"""Billing a conversation by its model requests, in place of its driver's reports."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Protocol

from hmz.engine._agent_spec import AgentSpec
from hmz.engine._ledger import Ledger, cost_units
from hmz.engine._pricing import Pricing
from hmz.engine._reporter import Reporter
from hmz.engine._reservations import Rate, Reservation, Reservations
from hmz.flows import FlowException, HarnessDropped, SessionError, UnsupportedOperation
from hmz.plugins import Admission, ReplyEnding, RequestBounds, Spend

# No model writes a longer reply, so a request that can have this many needs no limit.
_LONGEST_REPLY = 512_000
# The limit for a request that has none, which a provider is less likely to reject than the above.
_LONG_REPLY = 128_000
_MILLION = 10**6


class BilledTurn(Protocol):
    """A session's current or latest attempt at a prompt."""

    @property
    def ledger(self) -> Ledger: ...
    def charge(self, spend: Spend) -> None: ...
    def abort(self, error: BaseException) -> None: ...
    def waiting_for_budget(self) -> AbstractContextManager[None]: ...


@dataclass
class _AdmittedRequest:
    """Implements `Admission`."""

    meter: "SessionMeter"
    turn: BilledTurn
    bounds: RequestBounds
    reservation: Reservation
    output_limit: int | None
    earlier_cuts: int
    is_settled: bool = False

    def settle(self, spend: Spend | None, ending: ReplyEnding = "whole") -> None:
        if not self.is_settled:
            self.is_settled = True
            self.meter.settle(self, spend, ending)


class SessionMeter:
    """Implements `Meter`. A request between turns counts towards the turn before it."""

    def __init__(
        self,
        agent: AgentSpec,
        turn: Callable[[], BilledTurn | None],
        *,
        reservations: Reservations,
        pricing: Pricing,
        reporter: Reporter,
    ) -> None:
        self._agent = agent
        self._turn = turn
        self._reservations = reservations
        self._pricing = pricing
        self._reporter = reporter
        self._extra_input = 0
        """The most by which a provider's count of input has passed the bounds."""
        self._cuts = self._cuts_replaced = self._longest_cut = 0

    async def admit(self, bounds: RequestBounds) -> Admission:
        turn = self._turn()
        if turn is None:
            raise SessionError("this session has taken no turn, so it has no budget to spend")
        bounds = replace(bounds, model=self._pricing.billed_name(self._agent, bounds.model))
        try:
            reservation = self._reservation_for(bounds, turn.ledger)
            with turn.waiting_for_budget():
                await self._reservations.hold(reservation)
        except FlowException as error:
            turn.abort(type(error)(*error.args))
            raise
        output_limit = self._output_limit(bounds, reservation)
        return _AdmittedRequest(self, turn, bounds, reservation, output_limit, self._cuts)

    def settle(self, request: _AdmittedRequest, spend: Spend | None, ending: ReplyEnding) -> None:
        unused = request.reservation.amounts
        try:
            if spend is not None:
                unused = self._charge(request, spend)
            if ending == "cut":
                self._on_cut(request)
            elif ending == "whole" and spend is not None:
                self._cuts_replaced = max(self._cuts_replaced, request.earlier_cuts)
        finally:
            self._reservations.release(request.reservation, lost=unused if ending == "lost" else {})

    def check_answer_is_whole(self) -> None:
        """Raise `HarnessDropped` if the CLI ended its turn without asking again for a cut reply."""
        if self._cuts_replaced < self._cuts:
            self._cuts_replaced = self._cuts
            raise HarnessDropped("the reply was cut at its share of the budget")

    def _reservation_for(self, bounds: RequestBounds, ledger: Ledger) -> Reservation:
        rates = {"output_tokens": Rate(0, 1)}
        if (cost := self._cost_rate(bounds)) is None:
            self._pricing.check_unpriced(ledger, self._agent, bounds.model)
            self._reporter.warn_once(self._pricing.unpriced_warning(bounds.model))
        else:
            rates["cost"] = cost
        if bounds.input_tokens is None and any(one.name == "cost" for one in ledger.hard_limits):
            raise UnsupportedOperation(
                f"{self._agent} asked for input that its provider holds, such as a file or an "
                "earlier response, so no hard cost limit could bound it: use --no-gateway"
            )
        most = bounds.output_tokens or _LONGEST_REPLY
        is_capped = bounds.output_tokens is None and self._longest_cut < _LONG_REPLY
        highest_limit = _LONG_REPLY if is_capped else most
        return Reservation(
            ledger=ledger,
            rates=rates,
            least=min(bounds.least_output, most),
            # A session that has outgrown a share is not given one again.
            preferred=highest_limit if self._cuts else bounds.preferred_output,
            most=most,
            highest_limit=highest_limit,
        )

    def _cost_rate(self, bounds: RequestBounds) -> Rate | None:
        """Price the input at the highest rate that could apply, since no cache is certain."""
        tokens = (bounds.input_tokens or 0) + self._extra_input
        fresh = Spend(model=bounds.model, input_tokens=tokens)
        written = Spend(
            model=bounds.model,
            cache_write_tokens=tokens,
            cache_write_1h_tokens=tokens if bounds.caches_for_an_hour else 0,
        )
        # The price of output can depend on the size of the input.
        spends = fresh, written, replace(fresh, output_tokens=_MILLION)
        units = [
            cost_units(cost) for one in spends if (cost := self._pricing.price(one)) is not None
        ]
        if len(units) < len(spends):
            return None
        as_fresh, as_written, with_output = units
        return Rate(max(as_fresh, as_written), math.ceil((with_output - as_fresh) / _MILLION))

    def _output_limit(self, bounds: RequestBounds, reservation: Reservation) -> int | None:
        if not bounds.takes_output_limit or reservation.tokens == reservation.most:
            return None
        return reservation.tokens

    def _charge(self, request: _AdmittedRequest, spend: Spend) -> dict[str, int]:
        """Charge a request's usage, and return how much of its reservation is unused."""
        bounds = request.bounds
        spend = replace(spend, model=bounds.model)
        request.turn.charge(spend)
        if bounds.input_tokens is not None:
            counted = spend.input_tokens + spend.cache_read_tokens + spend.cache_write_tokens
            self._extra_input = max(self._extra_input, counted - bounds.input_tokens)
        cost = cost_units(self._pricing.price(spend) or 0)
        used = {"cost": cost, "output_tokens": spend.output_tokens}
        unused = {name: held - used[name] for name, held in request.reservation.amounts.items()}
        if bounds.takes_output_limit and min(unused.values(), default=0) < 0:
            self._reporter.warn_once(
                f"{bounds.model} served more than was reserved for a request, as a provider's own "
                "tools can, so a hard limit may be passed by that much"
            )
        return {name: amount for name, amount in unused.items() if amount > 0}

    def _on_cut(self, request: _AdmittedRequest) -> None:
        """End the turn if no longer reply can be paid for. Otherwise expect the request again."""
        self._cuts += 1
        tokens = request.output_limit or request.reservation.tokens
        self._longest_cut = max(self._longest_cut, tokens)
        if limit := request.reservation.mark_limit_short_of(tokens + 1):
            request.turn.abort(limit.error())
        else:
            self._reporter.warn(
                f"a reply to {self._agent} was cut at its share of the budget, {tokens:,} tokens, "
                "so it is asked for again with more"
            )
