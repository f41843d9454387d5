"""The ids, messages and outcomes that pass between steps."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class AgentId:
    """Identifies a step in a `Runtime`. It prints as `type/key`."""

    type: str
    key: str

    def __str__(self) -> str:
        return f"{self.type}/{self.key}"


@dataclass(frozen=True)
class DataPayload:
    """Holds the content of a message or reply. The text is in `data["text"]`."""

    data: Mapping[str, Any]


@dataclass(frozen=True)
class Message:
    """Carries a payload to a step. Its reply is matched to it by `id`."""

    payload: DataPayload
    target: AgentId | None = None
    sender: AgentId | None = None
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def of(cls, text: "str | Message") -> "Message":
        """Wrap a string in a message. Return a message unchanged."""
        return text if isinstance(text, Message) else cls(DataPayload({"text": text}))

    @property
    def text(self) -> str:
        """Return the payload's text, or "" if it has none."""
        return str(self.payload.data.get("text", ""))


@dataclass(frozen=True)
class Outcome:
    """Describes how a request to a step ended. `silent` means it returned without replying."""

    kind: Literal["replied", "timeout", "crash", "cancelled", "silent"]
    payload: DataPayload | None = None

    @property
    def reply(self) -> dict[str, Any]:
        """Return the step's reply, or `{"text": "", "error": kind}` if it gave none."""
        return dict(self.payload.data) if self.payload else {"text": "", "error": self.kind}
