"""Tokens as Qwen Code counts them: for each request, and in totals that hold side requests too."""

from collections import Counter

from hmz.plugins import Json, Spend

_IN_UPDATES = {"prompt": "inputTokens", "cached": "cachedReadTokens", "total": "totalTokens"}


class Meter:
    """Bills every token of one process once."""

    def __init__(self) -> None:
        self.model = ""
        self._billed: Counter[str] = Counter()

    def request(self, usage: Json) -> Spend:
        return self._bill(Counter({key: usage.get(name) or 0 for key, name in _IN_UPDATES.items()}))

    def remainder(self, totals: Json) -> Spend | None:
        """What the totals hold beyond all that has been billed."""
        counted: Counter[str] = Counter()
        for model in totals.get("models", {}).values():
            counted.update({key: model["tokens"].get(key, 0) for key in _IN_UPDATES})
        unbilled = counted - self._billed
        return self._bill(unbilled) if unbilled else None

    def _bill(self, tokens: Counter[str]) -> Spend:
        self._billed += tokens
        return Spend(
            model=self.model,
            input_tokens=max(tokens["prompt"] - tokens["cached"], 0),
            # Providers differ on whether their output count holds the reasoning. The total does.
            output_tokens=max(tokens["total"] - tokens["prompt"], 0),
            cache_read_tokens=tokens["cached"],
        )
