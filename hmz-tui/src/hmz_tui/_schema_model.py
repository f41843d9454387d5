"""Rebuilding enough of a model from its JSON Schema to make a form of it.

The run checks the answer against the real model, so constraints are left out here.
"""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, Field, create_model

_TYPES = {
    "string": str,
    "boolean": bool,
    "integer": int,
    "number": float,
    "array": list,
    "object": dict,
}


def model_of(schema: Mapping[str, Any]) -> type[BaseModel]:
    definitions = schema.get("$defs", {})
    schema = _resolved(schema, definitions)
    fields: dict[str, Any] = {
        f"field_{number}": (
            _type_of(one, definitions),
            Field(
                ... if name in schema.get("required", ()) else one.get("default"),
                alias=name,
                description=one.get("description"),
            ),
        )
        for number, (name, one) in enumerate(schema.get("properties", {}).items())
    }
    return create_model(schema.get("title", "Answer"), **fields)


def _type_of(schema: Mapping[str, Any], definitions: Mapping[str, Any]) -> Any:
    schema = _resolved(schema, definitions)
    others = [one for one in schema.get("anyOf", ()) if one.get("type") != "null"]
    if len(others) == 1:
        return _type_of(others[0], definitions) | None
    if "enum" in schema:
        return Literal[tuple(schema["enum"])]
    return _TYPES.get(str(schema.get("type")), object)


def _resolved(schema: Mapping[str, Any], definitions: Mapping[str, Any]) -> Mapping[str, Any]:
    return dict(definitions.get(schema.get("$ref", "").rpartition("/")[2], schema))
