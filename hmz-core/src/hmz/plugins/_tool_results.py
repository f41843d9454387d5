"""What a call of one of the flow's tools gives back."""

from typing import NamedTuple


class ToolResult(NamedTuple):
    """The text for the model, and whether it reports an error or a refusal."""

    text: str
    failed: bool = False
