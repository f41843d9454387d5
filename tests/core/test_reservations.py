"""The arithmetic of reservations, on random budget trees and a provider that serves all it may."""

import asyncio
import random
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass

from hmz.engine._ledger import CostCeiling, Ledger
from hmz.engine._meters import SessionMeter
from hmz.engine._pricing import Pricing
from hmz.engine._reporter import Reporter
from hmz.engine._reservations import Reservations
from hmz.flows import Budget, BudgetExceeded
from hmz.plugins import RequestBounds, Spend

NOTHING = {"cost": 0, "output_tokens": 0, "duration": 0}


def price(spend):
    """Awkward rates, with dearer cache writes and a dearer tier for long inputs."""
    written, for_an_hour = spend.cache_write_tokens, spend.cache_write_1h_tokens
    is_long = spend.input_tokens + spend.cache_read_tokens + written > 20_000
    fresh = spend.input_tokens + spend.cache_read_tokens / 10 + written * 1.25 + for_an_hour * 0.75
    return (fresh * 0.7 + spend.output_tokens * 10 / 3) * (1 + is_long) / 1e6


@dataclass(eq=False)
class Turn:
    """`served` counts what the provider served, under each limit above this turn."""

    ledger: Ledger
    served: list[tuple[Budget, Counter]]
    waiting_for_budget = staticmethod(nullcontext)

    def charge(self, spend):
        self.ledger.charge(price(spend), spend.output_tokens)

    def abort(self, error):
        assert isinstance(error, BudgetExceeded)

    def warn(self, text):
        pass

    def below(self, chance):
        budget = Budget(
            cost=chance.choice([0, 0.03, 0.5, 2, 1e3, 1e3]),
            output_tokens=chance.choice([None, None, 700, 90_000]),
            graceful=chance.random() < 0.4,
        )
        served = self.served if budget.graceful else [*self.served, (budget, Counter())]
        return Turn(Ledger("a call", budget, self.ledger), served)


async def request(meter, turn, chance, outcomes):
    bounds = RequestBounds(
        model="m",
        input_tokens=chance.choice([1, 900, 20_000, 20_001, 150_000]),
        output_tokens=chance.choice([None, 1, 2000, 128_000]),
        least_output=chance.choice([1, 16, 1025]),
        preferred_output=chance.choice([0, 32_000]),
        caches_for_an_hour=chance.random() < 0.3,
    )
    try:
        admission = await meter.admit(bounds)
    except BudgetExceeded:
        outcomes["refused"] += 1
        return
    limit = admission.output_limit or bounds.output_tokens or 400_000
    assert min(bounds.least_output, bounds.output_tokens or limit) <= limit
    assert limit <= (bounds.output_tokens or limit)
    size = chance.choice([bounds.input_tokens, chance.randint(0, bounds.input_tokens)])
    kind = chance.choice(["input_tokens", "cache_read_tokens", "cache_write_tokens"])
    spend = Spend(
        output_tokens=chance.choice([limit, chance.randint(0, min(limit, 500))]),
        cache_write_1h_tokens=size * (bounds.caches_for_an_hour and kind == "cache_write_tokens"),
        **{kind: size},
    )
    for budget, served in turn.served:
        served.update(cost=price(spend), output_tokens=spend.output_tokens)
        assert served["cost"] <= budget.limit("cost") + 1e-9
        assert served["output_tokens"] <= budget.limit("output_tokens")
    ending, reported = "lost", Spend(input_tokens=size // 20)
    try:
        for _ in range(chance.randint(0, 20)):
            await asyncio.sleep(0)
        if chance.random() < 0.9:
            ending = "cut" if spend.output_tokens == admission.output_limit else "whole"
            reported = spend
    finally:
        outcomes[ending] += 1
        outcomes["tokens reported"] += reported.output_tokens
        admission.settle(reported, ending)
        admission.settle(spend)


async def one_run(chance, max_cost, served, pins, before, outcomes):
    run = Ledger("the run", None, CostCeiling(max_cost, before=before), before=before)
    nodes = [Turn(run, [(Budget(cost=max_cost), served)])]
    for _ in range(chance.randint(0, 6)):
        nodes.append(chance.choice(nodes).below(chance))
    shared = {
        "reservations": Reservations(run, pins),
        "pricing": Pricing(price, ""),
        "reporter": Reporter(lambda event: outcomes.update(overruns="served more" in event.text)),
    }
    tasks, tokens_before = [], outcomes["tokens reported"]
    for _ in range(chance.choice([1, 8, 64])):
        turn = chance.choice(nodes)
        turn.ledger.add_turn(turn)
        meter = SessionMeter(Agent(), lambda turn=turn: turn, **shared)
        for _ in range(chance.randint(1, 3)):
            tasks.append(asyncio.create_task(request(meter, turn, chance, outcomes)))
        if chance.random() < 0.3:
            await asyncio.sleep(0)
            chance.choice(tasks).cancel()
    _, stuck = await asyncio.wait(tasks, timeout=30)
    assert not stuck
    for task in tasks:
        assert task.cancelled() or task.result() is None
    assert not any(limit.held for node in nodes for limit in node.ledger.hard_limits)
    charged = run.usage.output_tokens - before["output_tokens"]
    assert charged == outcomes["tokens reported"] - tokens_before
    return run.usage_json()


class Agent:
    model = ""


async def test_what_is_served_never_passes_a_hard_limit_and_nothing_is_charged_twice():
    outcomes = Counter()
    for seed in range(150):
        print("seed", seed)
        chance, served, pins = random.Random(seed), Counter(), {}
        max_cost = chance.choice([0.01, 0.2, 1, 7.77, 500])
        usage = await one_run(chance, max_cost, served, pins, NOTHING, outcomes)
        await one_run(chance, max_cost * 1.5, served, pins, usage, outcomes)
    assert outcomes["overruns"] == 0
    assert min(outcomes[name] for name in ("whole", "cut", "lost", "refused")) > 100


async def test_what_a_killed_run_held_is_not_spent_again():
    pins, limits = {}, []
    for _ in range(2):
        run = Ledger("the run", Budget(output_tokens=20_000, graceful=False))
        meter = SessionMeter(
            Agent(),
            lambda run=run: Turn(run, []),
            reservations=Reservations(run, pins),
            pricing=Pricing(price, ""),
            reporter=Reporter(print),
        )
        bounds = RequestBounds(model="m", input_tokens=1, output_tokens=128_000)
        limits.append((await meter.admit(bounds)).output_limit)
    assert limits == [16_000, 4000]
