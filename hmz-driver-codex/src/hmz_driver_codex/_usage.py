"""Each model response of one thread, billed once and as early as Codex tells of it."""

from pydantic.alias_generators import to_camel

from hmz.plugins import Json, Spend


class Meter:
    """Codex tells of a response up to three times: through a hook, unless those are turned off; by
    an event, in a thread that was never reloaded; and with the running total, once its tools have
    finished. It also repeats the last total: on a resume, and after a request that failed.
    """

    def __init__(self, model: str = "", total: int = 0) -> None:
        self.model = model
        self.total = total
        """The tokens of the thread's whole life, with what it inherited from a fork's source."""
        self._is_hooked = False
        self._billed_early = 0
        self._billed_late: tuple[str | None, Spend | None] | None = None

    def hook_told(self, turn: str, usage: Json | None) -> Spend | None:
        self._is_hooked = True
        if not usage:
            return None
        usage = {to_camel(name): count for name, count in usage.items()}
        # After an interrupt Codex no longer waits for the hook, and the total can overtake it.
        late, self._billed_late = self._billed_late, None
        return None if late == (turn, self._spend(usage)) else self._early(usage)

    def event_told(self, usage: Json) -> Spend | None:
        return None if self._is_hooked else self._early(usage)

    def total_read(self, turn: str | None, reading: Json, *, is_replay: bool) -> Spend | None:
        before, self.total = self.total, reading["total"]["totalTokens"]
        if is_replay or self.total == before:
            return None
        if self._billed_early:
            self._billed_early -= 1
            return None
        spend = self._spend(reading["last"])
        self._billed_late = turn, spend
        return spend

    def _early(self, usage: Json) -> Spend | None:
        self._billed_early += 1
        return self._spend(usage)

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
