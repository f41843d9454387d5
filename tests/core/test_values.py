from dataclasses import FrozenInstanceError, replace

import pytest

from hmz.flows import Budget, Graceful, Permission, StopHookResult, Usage
from hmz.plugins import DriverSpec, Fence, SessionSetup


def test_values_are_frozen_and_compare_by_type_and_fields():
    budget = Budget(cost=1, graceful=Graceful(cost=False))
    assert {budget, replace(budget), replace(budget, cost=2)} == {budget, replace(budget, cost=2)}
    assert budget != replace(budget, graceful=Graceful())
    assert Usage(duration=True, cost=True, output_tokens=True) != Graceful()
    with pytest.raises(FrozenInstanceError):
        budget.cost = 2


def test_a_spec_is_only_itself():
    spec = DriverSpec(name="walrus", implementation="walrus:Driver", mixins=[])
    assert len({spec, spec, replace(spec)}) == 2


def test_a_value_shows_its_fields_but_not_an_accounts_variables():
    assert repr(StopHookResult(block=True)) == "StopHookResult(block=True, reason='')"
    setup = SessionSetup(fence=Fence(Permission(), "/srv"), variables={"KEY": "tusk"})
    assert ("/srv" in repr(setup), "tusk" in repr(setup)) == (True, False)
