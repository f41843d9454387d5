"""Each model response of one thread, billed once and as early as Codex tells of it."""

from hmz.plugins import Json, Spend


class Meter:
    """Codex tells of a response when it ends, though only in a thread that was never reloaded, and
    again with the running total once its tools have finished. It also repeats the last total: on a
    resume, and after a request that failed.
    """

    def __init__(self, model: str = "", total: int = 0) -> None:
        self.model = model
        self.total = total
        """The tokens of the thread's whole life, with what it inherited from a fork's source."""
        self._billed_early = 0

    def response_ended(self, usage: Json) -> Spend | None:
        self._billed_early += 1
        return self._spend(usage)

    def total_read(self, reading: Json, *, is_replay: bool) -> Spend | None:
        before, self.total = self.total, reading["total"]["totalTokens"]
        if is_replay or self.total == before:
            return None
        if self._billed_early:
            self._billed_early -= 1
            return None
        return self._spend(reading["last"])

    def _spend(self, usage: Json) -> Spend | None:
        if not (usage["inputTokens"] or usage["outputTokens"]):
            return None
        read, written = usage.get("cachedInputTokens", 0), usage.get("cacheWriteInputTokens", 0)
        return Spend(
            model=self.model,
            input_tokens=max(usage["inputTokens"] - read - written, 0),
            output_tokens=usage["outputTokens"],
            cache_read_tokens=read,
            cache_write_tokens=written,
        )
