"""Reducing a JSON schema to what a CLI or its provider accepts.

Nothing goes unchecked as a result: the engine validates each answer against the full schema.
"""

import json
from collections.abc import Callable, Set
from typing import Any

from hmz.plugins._drivers import Json

_NAMED_SUBSCHEMAS = {"$defs", "properties"}
_SUBSCHEMAS = {"additionalProperties", "allOf", "anyOf", "items", "oneOf", "propertyNames"}
_STRICT_KEYWORDS = {
    *("$defs", "$ref", "properties", "required", "additionalProperties", "items", "anyOf", "oneOf"),
    *("type", "enum", "const", "title", "description", "minItems", "maxItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}
_DROPPED_WHEN_STRICT = {"additionalProperties", "discriminator", "required"}


class _NotStrict(Exception):
    """The schema has no strict form."""


def inline_root_ref(schema: Json) -> Json:
    """Replace a `$ref` at the root, which pydantic gives a recursive model, with its target."""
    if "$ref" not in schema:
        return schema
    return {"$defs": schema["$defs"], **schema["$defs"][schema["$ref"].rpartition("/")[2]]}


def reduce_schema(schema: Json, keywords: Set[str], *, prefix: str = "") -> Json:
    """Return `schema` with only `keywords`, at every depth.

    Other keywords move into the description as JSON, where the model can still read them.
    `oneOf` becomes `anyOf`, because two choices may both match once their rules have moved.

    Args:
        schema: A JSON schema. It is not changed.
        keywords: The keywords that the CLI accepts, including structural ones such as `items`.
        prefix: Text to put before the moved keywords in a description.
    """
    reduced: Json = _reduce(schema, keywords, prefix, lambda subschema: subschema)
    return reduced


def strict_schema(schema: Json) -> Json | None:
    """Return `schema` in the form of OpenAI's strict mode: all fields required, and no others.

    Returns None if there is no such form: the root is not an object, or the schema contains a
    mapping, a tuple or a value of any type.
    """
    schema = inline_root_ref(schema)
    if schema.get("type") != "object":
        return None
    try:
        reduced: Json = _reduce(schema, _STRICT_KEYWORDS, "", _make_strict)
    except _NotStrict:
        return None
    return reduced


def _reduce(schema: Any, keywords: Set[str], prefix: str, prepare: Callable[[Json], Json]) -> Any:
    if isinstance(schema, list):
        return [_reduce(one, keywords, prefix, prepare) for one in schema]
    if not isinstance(schema, dict):
        return schema
    kept: Json = {}
    moved: Json = {}
    for keyword, value in prepare(schema).items():
        if keyword not in keywords:
            moved[keyword] = value
        elif keyword in _NAMED_SUBSCHEMAS:
            kept[keyword] = {
                name: _reduce(one, keywords, prefix, prepare) for name, one in value.items()
            }
        elif keyword in _SUBSCHEMAS:
            name = "anyOf" if keyword == "oneOf" else keyword
            kept[name] = _reduce(value, keywords, prefix, prepare)
        else:
            kept[keyword] = value
    if moved:
        kept["description"] = f"{kept.get('description', '')} {prefix}{json.dumps(moved)}".strip()
    return kept


def _make_strict(schema: Json) -> Json:
    if _is_open_ended(schema):
        raise _NotStrict
    if "$ref" in schema:
        return {"$ref": schema["$ref"]}
    strict = {key: value for key, value in schema.items() if key not in _DROPPED_WHEN_STRICT}
    if "properties" in strict:
        strict |= {"required": list(strict["properties"]), "additionalProperties": False}
    return strict


def _is_open_ended(schema: Json) -> bool:
    """Return True for a mapping, a tuple or a value of any type."""
    children = [
        *(one for keyword in _NAMED_SUBSCHEMAS for one in schema.get(keyword, {}).values()),
        *schema.get("anyOf", ()),
        *schema.get("oneOf", ()),
        schema.get("items", {}),
    ]
    if not all(isinstance(child, dict) for child in children):  # `true` allows any value.
        return True
    match schema.get("type"):
        case "object":
            return "properties" not in schema or bool(schema.get("additionalProperties"))
        case "array":
            return "items" not in schema or "prefixItems" in schema
        case None:
            return not schema.keys() & {"$ref", "anyOf", "oneOf"}
    return False
