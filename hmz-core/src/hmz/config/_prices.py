"""Pricing usage. Every published rate comes from genai-prices, which names its own sources."""

import re
from collections.abc import Mapping

from hmz.config._settings import Price
from hmz.plugins import Spend

_SERVICE_TIER = re.compile(r"(.+) \((.+)\)")
# The names that subscriptions use, and the models that they stand for.
_PUBLISHED_NAMES = {
    # Kimi Code 2.1.0's model catalogue puts both in the family kimi-k3.
    "k3": "kimi-k3",
    "k3-256k": "kimi-k3",
    # https://www.kimi.com/code/docs/en/kimi-code/error-reference.html, as of 2026-11-28.
    "k3.1-pro": "kimi-k3.1-pro",
    "k3.1-pro-highspeed": "kimi-k3.1-pro-highspeed",
    "kimi-for-coding": "kimi-k2.7-code",
    "kimi-for-coding-highspeed": "kimi-k2.7-code-highspeed",
    # Qwen Code 0.24.4's list of models describes it as Qwen 3.7 Max.
    "coder-model": "qwen3.7-max",
}
# opencode 1.19.5's model catalogue lists these at $0. It uses them when no provider is set up.
_FREE_MODELS = re.compile(r"opencode/(big-pickle|.+-free)")


def price(table: Mapping[str, Price], spend: Spend) -> float | None:
    """Return dollars by the user's table, else the CLI's figure, else genai-prices, else None."""
    if rates := table.get(spend.model):
        cache_read = rates.input if rates.cache_read is None else rates.cache_read
        cache_write = rates.input if rates.cache_write is None else rates.cache_write
        return (
            spend.input_tokens * rates.input
            + spend.output_tokens * rates.output
            + spend.cache_read_tokens * cache_read
            + spend.cache_write_tokens * cache_write
        ) / 1e6
    if spend.cost is not None:
        return spend.cost
    return 0.0 if _FREE_MODELS.fullmatch(spend.model) else _published_price(spend)


def _published_price(spend: Spend) -> float | None:
    # Slow to import, and installed only with the drivers that need it.
    try:
        import genai_prices
    except ImportError:
        return None
    usage = genai_prices.Usage(
        input_tokens=spend.input_tokens + spend.cache_read_tokens + spend.cache_write_tokens,
        output_tokens=spend.output_tokens,
        cache_read_tokens=spend.cache_read_tokens,
        cache_write_tokens=spend.cache_write_tokens,
        cache_write_1h_tokens=spend.cache_write_1h_tokens,
        web_searches=spend.web_searches,
    )
    tiered = _SERVICE_TIER.fullmatch(spend.model)
    provider, name = _listing(tiered[1] if tiered else spend.model)
    # Anthropic sells its faster tier as a speed.
    context = {"speed" if "claude" in name else "service_tier": tiered[2]} if tiered else None
    try:
        found = genai_prices.calc_price(usage, name, provider_id=provider, price_context=context)
    except (LookupError, ValueError):
        return None
    # genai-prices gives the standard rate for a tier that it does not know.
    if context and all(one.when != context for one in found.model.price_variants or ()):
        return None
    return float(found.total_price)


def _listing(model: str) -> tuple[str | None, str]:
    """Return the provider and name under which genai-prices lists `model`. None lets it choose."""
    name = model.rpartition("/")[2].lower()
    name = _PUBLISHED_NAMES.get(name, name)
    if name.startswith("qwen"):
        # It has no prices from Alibaba itself.
        return "openrouter", f"qwen/{name}"
    if re.match(r"(global\.|us\.|eu\.)?openai\.", name):
        return "aws", name
    return None, name
