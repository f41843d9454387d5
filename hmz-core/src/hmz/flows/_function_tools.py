"""Making a `Tool` of a plain typed function, and finding what a function asks of its flow."""

import inspect
import typing
from collections.abc import Callable
from types import SimpleNamespace
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, create_model

from hmz.flows._tools import Tool
from hmz.flows.errors import FlowDefinitionError

_FLOW_ARGUMENTS = ("agents", "envs", "params", "ctx")


class _FunctionTool(Tool):
    """Passes each field to the function as a keyword argument."""

    def _spread(self, value: BaseModel | None) -> tuple[tuple[object, ...], dict[str, object]]:
        assert value is not None
        fields = type(value).model_fields
        return (), {str(field.alias): getattr(value, key) for key, field in fields.items()}


def flow_parameters(function: Callable[..., Any]) -> list[str]:
    """Return the keyword-only parameters of `function` that get the flow's own arguments."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Some built-in functions have no signature.
        return []
    return [
        one.name
        for one in parameters
        if one.kind is one.KEYWORD_ONLY and one.name in _FLOW_ARGUMENTS
    ]


def tool_of(function: object) -> Tool:
    """Return a tool with the function's name, its docstring, and its parameters as arguments."""
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        raise FlowDefinitionError(f"{function!r} is neither a Tool nor a function")
    name, about = function.__name__, inspect.getdoc(function)
    if not about:
        raise FlowDefinitionError(f"{name} needs a docstring, which tells the model what it does")
    parameters = dict(inspect.signature(function).parameters)
    for own in flow_parameters(function):
        del parameters[own]
    for one in parameters.values():
        if one.annotation is one.empty or one.kind not in (
            one.POSITIONAL_OR_KEYWORD,
            one.KEYWORD_ONLY,
        ):
            raise FlowDefinitionError(f"{name}'s parameter {one.name} must be named and typed")
    # Only these are resolved: the type of `agents` is declared after the role that has this tool.
    wanted = SimpleNamespace(__annotations__={k: one.annotation for k, one in parameters.items()})
    try:
        hints = typing.get_type_hints(
            wanted, inspect.unwrap(function).__globals__, include_extras=True
        )
        # Aliases allow names that a model keeps for itself, such as `json` and `schema`.
        fields: dict[str, Any] = {
            f"field{number}": (
                Annotated[hints[key], Field(alias=key)],
                ... if one.default is one.empty else one.default,
            )
            for number, (key, one) in enumerate(parameters.items())
        }
        takes = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
    except (NameError, AttributeError, PydanticUserError) as error:
        reason = str(error).partition("\n")[0]
        raise FlowDefinitionError(f"the parameters of {name} cannot be read: {reason}") from None
    return _FunctionTool(name, about, function, takes)
