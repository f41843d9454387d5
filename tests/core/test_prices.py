import pytest

from hmz.config import price
from hmz.config._settings import Price
from hmz.plugins import Spend


def cost(model, table=None):
    return price(table or {}, Spend(model=model, input_tokens=1000, output_tokens=1000))


@pytest.mark.parametrize(
    ("model", "published"),
    [
        ("k3", "kimi-k3"),
        ("k3-256k", "kimi-k3"),
        ("k3.1-pro", "kimi-k3.1-pro"),
        ("kimi-code/kimi-for-coding", "kimi-k2.7-code"),
        ("kimi-for-coding-highspeed", "kimi-k2.7-code-highspeed"),
        ("coder-model", "qwen3.7-max"),
    ],
)
def test_a_subscriptions_name_costs_what_its_model_does(model, published):
    assert cost(model) == cost(published) > 0


@pytest.mark.parametrize("model", ["qwen3-coder-plus", "Qwen/Qwen3-Coder-Next", "openai.gpt-5.5"])
def test_a_model_that_only_a_reseller_lists_is_priced(model):
    assert cost(model) > 0


def test_a_service_tier_has_its_own_rate():
    assert cost("gpt-5.5 (priority)") == pytest.approx(2.5 * cost("gpt-5.5"))
    assert cost("gpt-5.5 (flex)") == pytest.approx(0.5 * cost("gpt-5.5"))


@pytest.mark.parametrize("model", ["gpt-5.5 (warp)", "k3 (priority)", "qwen-walrus", "k9", ""])
def test_a_name_or_tier_with_no_source_is_unpriced(model):
    assert cost(model) is None


def test_the_users_price_for_a_model_is_not_taken_for_its_tiers():
    rates = Price(input=1, output=1)
    assert cost("mine (flex)", {"mine": rates}) is None
    assert cost("mine (flex)", {"mine (flex)": rates}) == 0.002


def test_only_opencodes_own_free_models_are_free():
    assert (cost("opencode/big-pickle"), cost("mine/big-pickle")) == (0, None)
