"""What passes between steps."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class AgentId:
    type: str
    key: str

    def __str__(self) -> str:
        return f"{self.type}/{self.key}"


@dataclass(frozen=True)
class DataPayload:
    data: Mapping[str, Any]


@dataclass(frozen=True)
class Message:
    """A reply is matched to it by `id`."""

    payload: DataPayload
    target: AgentId | None = None
    sender: AgentId | None = None
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def of(cls, text: "str | Message") -> "Message":
        return text if isinstance(text, Message) else cls(DataPayload({"text": text}))

    @property
    def text(self) -> str:
        return str(self.payload.data.get("text", ""))


@dataclass(frozen=True)
class Outcome:
    """How asking a step ended. One that is `silent` returned without replying."""

    kind: Literal["replied", "timeout", "crash", "cancelled", "silent"]
    payload: DataPayload | None = None

    @property
    def reply(self) -> dict[str, Any]:
        """What the step said, or the error reply that stands for its not answering."""
        return dict(self.payload.data) if self.payload else {"text": "", "error": self.kind}
