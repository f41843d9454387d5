"""An output schema in the narrow form that a strict provider takes."""

import json

from hmz.plugins import Json

_RULES = {
    *("type", "enum", "const", "title", "description", "minItems", "maxItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}
_OF_NO_USE = {"additionalProperties", "discriminator", "required"}


class _Inexpressible(Exception):
    pass


def strict(schema: Json) -> Json | None:
    """`schema` with every field required and no others allowed. None if it cannot be said so."""
    if "$ref" in schema:
        schema = {"$defs": schema["$defs"], **schema["$defs"][schema["$ref"].rpartition("/")[2]]}
    try:
        return _narrowed(schema) if schema.get("type") == "object" else None
    except _Inexpressible:
        return None


def in_words(schema: Json) -> str:
    return f"End with a message of JSON alone, valid under this schema:\n{json.dumps(schema)}"


def _narrowed(schema: Json | bool) -> Json:
    if not isinstance(schema, dict) or _is_open_ended(schema):
        raise _Inexpressible
    if "$ref" in schema:
        return {"$ref": schema["$ref"]}
    kept: Json = {}
    told: Json = {}
    for keyword, value in schema.items():
        if keyword in ("$defs", "properties"):
            kept[keyword] = {name: _narrowed(one) for name, one in value.items()}
        elif keyword in ("anyOf", "oneOf"):
            kept["anyOf"] = [_narrowed(one) for one in value]
        elif keyword == "items":
            kept[keyword] = _narrowed(value)
        elif keyword not in _OF_NO_USE:
            (kept if keyword in _RULES else told)[keyword] = value
    if "properties" in kept:
        kept |= {"required": list(kept["properties"]), "additionalProperties": False}
    if told:
        # The model still reads what the provider might refuse, and the engine checks it.
        kept["description"] = f"{kept.get('description', '')} {json.dumps(told)}".strip()
    return kept


def _is_open_ended(schema: Json) -> bool:
    """A mapping, a tuple or a value of any type."""
    match schema.get("type"):
        case "object":
            return "properties" not in schema or bool(schema.get("additionalProperties"))
        case "array":
            return "items" not in schema or "prefixItems" in schema
        case None:
            return not schema.keys() & {"$ref", "anyOf", "oneOf"}
    return False
