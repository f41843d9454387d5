"""The `[plugins.notify]` table."""

from typing import Literal, TypeAlias, get_args

from pydantic import BaseModel, ConfigDict, Field, field_validator

Occasion: TypeAlias = Literal["end", "question", "budget", "wait"]


class NotifySettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    command: str = ""
    urls: tuple[str, ...] = ()
    on: tuple[Occasion, ...] = get_args(Occasion)
    timeout: float = Field(default=20, gt=0, le=600)
    """Seconds for one delivery."""

    @field_validator("urls", "on", mode="before")
    @classmethod
    def _accept_one(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value
