"""Pricing usage."""

from collections.abc import Mapping

from hmz.config._settings import Price
from hmz.plugins import Spend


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
    return spend.cost if spend.cost is not None else _published_price(spend)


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
    )
    try:
        return float(genai_prices.calc_price(usage, spend.model.rpartition("/")[2]).total_price)
    except (LookupError, ValueError):
        return None
