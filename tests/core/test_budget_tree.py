import math
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hmz.engine import Ledger
from hmz.flows import Budget, CostExceeded, OutputTokensExceeded

cents = st.integers(0, 300).map(lambda amount: Fraction(amount, 100))
nodes = st.lists(
    st.tuples(st.integers(0, 99), st.none() | cents, st.none() | st.integers(0, 60), st.booleans()),
    min_size=1,
    max_size=8,
)
charges = st.lists(
    st.tuples(st.integers(0, 99), cents.map(lambda c: c / 10), st.integers(0, 9)), max_size=40
)


class Turn:
    error = None

    def warn(self, text): ...

    def abort(self, error):
        self.error = self.error or error


@given(nodes, charges)
def test_the_tree_agrees_with_exact_arithmetic(nodes, charges):
    ledgers, chains, turns = [], [], []
    for index, (parent, cost, tokens, graceful) in enumerate(nodes):
        dollars = math.inf if cost is None else float(cost)
        budget = Budget(cost=dollars, output_tokens=tokens, graceful=graceful)
        ledgers.append(Ledger(str(index), budget, ledgers[parent % index] if index else None))
        chains.append([*(chains[parent % index] if index else ()), index])
        turns.append(Turn())
        ledgers[index].add_turn(turns[index])
    costs, counts, cut = [Fraction()] * len(nodes), [0] * len(nodes), set()

    def is_spent(node):
        _, cost, tokens, _ = nodes[node]
        return (cost is not None and costs[node] >= cost) or (
            tokens is not None and counts[node] >= tokens
        )

    for where, cost, tokens in charges:
        ledgers[where % len(nodes)].charge(float(cost), tokens)
        for node in chains[where % len(nodes)]:
            costs[node] += cost
            counts[node] += tokens
            if is_spent(node) and not nodes[node][3]:
                cut |= {under for under, chain in enumerate(chains) if node in chain}
        for node, ledger in enumerate(ledgers):
            assert (ledger.usage.cost, ledger.usage.output_tokens) == (
                float(costs[node]),
                counts[node],
            )
            assert (ledger.exceeded() is not None) == any(map(is_spent, chains[node]))
            assert isinstance(turns[node].error, CostExceeded | OutputTokensExceeded) == (
                node in cut
            )
            left = [nodes[up][1] - costs[up] for up in chains[node] if nodes[up][1] is not None]
            reach = float(max(costs[node] + min(left), 0)) if left else math.inf
            assert ledger.budget.limit("cost") == pytest.approx(reach, abs=1e-9)


@pytest.mark.parametrize(
    "limits",
    [
        {},
        {"cost": -1},
        {"cost": math.nan},
        {"output_tokens": -1},
        {"duration": -1},
        {"cost": "1"},
        {"cost": 1, "graceful": "no"},
    ],
)
def test_a_budget_that_makes_no_sense_is_refused(limits):
    with pytest.raises(ValueError, match=r"budget|graceful"):
        Budget(**limits)
