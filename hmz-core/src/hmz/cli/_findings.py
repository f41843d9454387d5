"""What `hmz doctor` reports."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    status: Literal["ok", "absent", "warning", "problem"]
    subject: str
    detail: str
