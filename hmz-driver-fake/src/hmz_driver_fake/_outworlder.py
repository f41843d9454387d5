"""`FakeOutworlder`: a user who gives scripted replies."""

from hmz.plugins import Question
from hmz_driver_fake._replies import Replies, Reply, ReplyValue, schema_defaults


class FakeOutworlder:
    """Stands in for the user in `run_fake`.

    Args:
        reply: The answers, in any form that `FakeAgentDriver` takes. With no answer left, the
            user gives the schema's defaults, or an empty string.
        away: Whether the user is away, and so is asked nothing.
    """

    def __init__(self, reply: Reply = None, *, away: bool = False) -> None:
        self.away = away
        self.asked: list[str] = []
        """Every prompt that the user was asked."""
        self._replies = Replies(reply)

    async def ask(self, question: Question) -> ReplyValue | None:
        """Record the question, and return the next reply. The engine calls this."""
        self.asked.append(question.prompt)
        value = await self._replies.next(question.prompt, question.output_schema, None)
        if value is not None:
            return value
        return schema_defaults(question.output_schema) if question.output_schema else ""
