"""A person who answers from a script."""

from hmz.plugins import Question
from hmz_driver_fake._replies import Replies, Reply, Said, defaults_of


class FakeOutworlder:
    """Takes `reply` as `FakeAgentDriver` does. With nothing left to say, it answers nothing."""

    def __init__(self, reply: Reply = None, *, away: bool = False) -> None:
        self.away = away
        self.asked: list[str] = []
        """Every prompt that reached the person. While away, none does."""
        self._replies = Replies(reply)

    async def ask(self, question: Question) -> Said | None:
        self.asked.append(question.prompt)
        said = await self._replies.next(question.prompt, question.output_schema, None)
        if said is not None:
            return said
        return defaults_of(question.output_schema) if question.output_schema else ""
