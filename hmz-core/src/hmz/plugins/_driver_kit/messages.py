"""Parsing a CLI's messages into types, so that a changed field is an error and never a default."""

from typing import Annotated, Self, TypeAlias

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from hmz.flows.errors import HarnessUnrecoverable


def _none_if_invalid(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    try:
        return validate(value)
    except ValidationError:
        return None


TokenCount: TypeAlias = Annotated[int, Field(strict=True, ge=0)]
"""A number of tokens. Give it no default, or a renamed field would count as zero."""

Cost: TypeAlias = Annotated[
    Annotated[float, Field(strict=True, ge=0, allow_inf_nan=False)] | None,
    WrapValidator(_none_if_invalid),
]
"""US dollars, or None if the value is not a valid amount. Give it the default None."""


class UnreadableMessage(HarnessUnrecoverable):
    """A message that the driver depends on does not have the fields that it expects."""


class WireMessage(BaseModel):
    """The base class for a CLI's usage, result and error messages. Unknown fields are ignored."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    @classmethod
    def parse(cls, data: object, *, cli: str, what: str) -> Self:
        """Validate `data` as this type.

        Args:
            data: The decoded JSON.
            cli: The CLI's name, for the error message.
            what: What the message is, such as "usage" or "result", for the error message.

        Raises:
            UnreadableMessage: A field is missing or has the wrong type. The message names the
                field, but not its value, which may be secret.
        """
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            problems = "; ".join(
                f"{'.'.join(map(str, one['loc'])) or what}: {one['msg']}" for one in error.errors()
            )
            raise UnreadableMessage(
                f"cannot read the {what} that {cli} reported ({problems}). Its protocol may have "
                f"changed: update hmz's {cli} driver, or install an earlier version of {cli}"
            ) from None
