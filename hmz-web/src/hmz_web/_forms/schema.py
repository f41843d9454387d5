"""From a JSON Schema to form fields, and from their values to JSON."""

import json
from collections.abc import Mapping
from typing import Any

from hmz.flows import InputError
from hmz_web._forms.fields import Field

Schema = Mapping[str, Any]

_PREFIX = "field."
_WHOLE = "value"
_MAX_REFS = 10


def schema_fields(schema: Schema, defaults: Mapping[str, Any] | None = None) -> list[Field]:
    """Return a field for each property, or a single one if the schema is not of an object."""
    root = _resolve(schema, schema)
    if "properties" not in root:
        return [_field(_WHOLE, "Answer", root, is_required=True)]
    fields = []
    for key, declared in root["properties"].items():
        one = _resolve(declared, schema)
        if defaults and key in defaults:
            one["default"] = defaults[key]
        is_required = key in root.get("required", ()) and not one.get("nullable")
        # Not the title of a type that it refers to.
        label = declared.get("title", key.replace("_", " ").capitalize())
        fields.append(_field(_PREFIX + key, label, one, is_required and "default" not in one))
    return fields


def read_fields(schema: Schema, values: Mapping[str, str]) -> Any:
    """Return the JSON value that a form of `schema_fields` holds. The receiver validates it.

    Raises:
        InputError: A field that takes a number or JSON has something else.
    """
    root, found = _resolve(schema, schema), {}
    for field in schema_fields(schema):
        key, text = field.name.removeprefix(_PREFIX), values.get(field.name, "")
        if text.strip():
            found[key] = text if field.kind == "text" else _parse(field, text)
        elif key in root.get("required", ()) and not field.required:
            found[key] = None
    return found if "properties" in root else found.get(_WHOLE)


def _parse(field: Field, text: str) -> Any:
    try:
        return json.loads(text) if field.kind != "number" else float(text)
    except (ValueError, RecursionError):
        wanted = {"number": "a number", "integer": "a whole number"}.get(field.kind, "valid JSON")
        raise InputError(f"{field.label} must be {wanted}") from None


def _resolve(part: Schema, schema: Schema) -> dict[str, Any]:
    """Follow `$ref`, and reduce "this or null" to this, marked `nullable`."""
    resolved = dict(part)
    for _ in range(_MAX_REFS):
        others = [one for one in resolved.get("anyOf", ()) if one.get("type") != "null"]
        if ref := resolved.pop("$ref", None):
            resolved = schema.get("$defs", {}).get(ref.rpartition("/")[2], {}) | resolved
        elif len(others) == 1:
            del resolved["anyOf"]
            resolved = others[0] | resolved | {"nullable": True}
    return resolved


def _field(name: str, label: str, schema: Schema, is_required: bool) -> Field:
    type, default = schema.get("type"), schema.get("default")
    common: dict[str, Any] = {
        "name": name,
        "label": label,
        "help": schema.get("description", ""),
        "required": is_required,
    }
    options = [schema["const"]] if "const" in schema else schema.get("enum")
    if type == "boolean" or options:
        choices = {_json(one): _label(one) for one in options or (True, False)}
        value = _json(default) if _json(default) in choices else ""
        return Field(kind="choice", choices=choices, value=value, **common)
    placeholder = "" if default is None else _label(default)
    if type in ("number", "integer"):
        return Field(kind=type, placeholder=placeholder, **common)
    if type == "string":
        return Field(placeholder=placeholder, **common)
    example = '["a", "b"]' if type == "array" else '{"a": 1}'
    return Field(kind="json", placeholder=placeholder or f"JSON, such as {example}", **common)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _label(value: object) -> str:
    if isinstance(value, bool):
        return "Yes" if value else "No"
    return value if isinstance(value, str) else _json(value)
