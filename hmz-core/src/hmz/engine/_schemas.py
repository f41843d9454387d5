"""Asking for an answer that matches a schema, and parsing it."""

import json
from collections.abc import Iterator

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from hmz.flows import OutputSchemaError
from hmz.plugins import Answer

_ERRORS_SHOWN = 5


def check_schema(schema: object) -> None:
    if schema is not None and not (isinstance(schema, type) and issubclass(schema, BaseModel)):
        raise TypeError(f"output_schema must be a pydantic model class, not {schema!r}")


def summarize_errors(error: ValidationError) -> str:
    """Return a validation error as one line."""
    return "; ".join(
        ": ".join(filter(None, (".".join(map(str, detail["loc"])), detail["msg"])))
        for detail in error.errors()[:_ERRORS_SHOWN]
    )


def schema_instructions(schema: type[BaseModel]) -> str:
    """Return the text that asks for `schema`, for a CLI with no structured output."""
    return (
        "Make your final message one JSON value and nothing else. It must fit this JSON Schema:\n"
        + json.dumps(schema.model_json_schema())
    )


def repair_prompt(error: OutputSchemaError) -> str:
    return f"Sorry, {error}. Do no more work: give the answer again, so that it fits."


def read_answer(answer: Answer, schema: type[BaseModel]) -> BaseModel:
    """Parse `answer` as `schema`, or raise `OutputSchemaError`."""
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
            problem = summarize_errors(error)
    raise OutputSchemaError(f"the answer does not fit {schema.__name__} ({problem})")


def _objects_in(text: str) -> Iterator[str]:
    """Yield the outermost JSON objects in `text`. Models often wrap them in prose or Markdown."""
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
