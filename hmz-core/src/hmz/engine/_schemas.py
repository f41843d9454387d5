"""Asking for an answer that fits a schema, and reading one."""

import json
from collections.abc import Iterator

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from hmz.flows import OutputSchemaError
from hmz.plugins import Answer

_FAULTS_SHOWN = 5


def check_schema(schema: object) -> None:
    if schema is not None and not (isinstance(schema, type) and issubclass(schema, BaseModel)):
        raise TypeError(f"output_schema must be a pydantic model class, not {schema!r}")


def faults(error: ValidationError) -> str:
    """A validation error on one line."""
    return "; ".join(
        ": ".join(filter(None, (".".join(map(str, fault["loc"])), fault["msg"])))
        for fault in error.errors()[:_FAULTS_SHOWN]
    )


def request_for(schema: type[BaseModel]) -> str:
    """For a CLI that takes no schema itself."""
    return (
        "Make your final message one JSON value and nothing else. It must fit this JSON Schema:\n"
        + json.dumps(schema.model_json_schema())
    )


def repair_prompt(error: OutputSchemaError) -> str:
    return f"Sorry, {error}. Do no more work: give the answer again, so that it fits."


def read_answer(answer: Answer, schema: type[BaseModel]) -> BaseModel:
    if isinstance(answer.structured, schema):
        return answer.structured
    if answer.structured is None:
        candidates = [answer.text, *reversed(list(_objects_in(answer.text)))]
    else:
        candidates = [to_json(answer.structured, by_alias=True, serialize_unknown=True).decode()]
    # Only the last object counts: an earlier one may be a draft that the agent took back.
    problem = ""
    for candidate in candidates[:2]:
        try:
            return schema.model_validate_json(candidate)
        except ValidationError as error:
            problem = faults(error)
    raise OutputSchemaError(f"the answer does not fit {schema.__name__} ({problem})")


def _objects_in(text: str) -> Iterator[str]:
    """The outermost JSON objects in `text`, which models like to wrap in prose and fences."""
    decoder, end = json.JSONDecoder(), 0
    while (start := text.find("{", end)) >= 0:
        try:
            end = decoder.raw_decode(text, start)[1]
        except json.JSONDecodeError as error:
            end = max(error.pos, start + 1)
        except RecursionError:
            return
        else:
            yield text[start:end]
