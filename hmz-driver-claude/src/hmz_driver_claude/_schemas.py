"""An output schema as the input of the tool through which Claude Code takes the answer."""

import json
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from hmz.plugins import Json

OUTPUT_TOOL = "StructuredOutput"

# The CLI offers no tool, and says nothing, for a schema with a keyword that draft 7 lacks or a
# pattern that JavaScript refuses. So only these are kept as rules; the engine checks the rest.
_HOLD_NAMED_SCHEMAS = {"$defs", "properties"}
_HOLD_SCHEMAS = {"additionalProperties", "allOf", "anyOf", "items", "oneOf", "propertyNames"}
_PLAIN = {
    *("$ref", "type", "enum", "const", "required", "title", "description", "default", "format"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "uniqueItems"),
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
}


@dataclass(frozen=True)
class OutputSchema:
    """A tool's input must be an object, so any other value is `wrapped` in one."""

    json: Json
    wrapped: bool

    @classmethod
    def of(cls, model: type[BaseModel]) -> "OutputSchema":
        schema = model.model_json_schema()
        shared = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
        if "$ref" in schema:
            schema = shared["$defs"][schema["$ref"].rpartition("/")[2]]
        wrapped = schema.get("type") != "object"
        if wrapped:
            schema = {"type": "object", "properties": {"value": schema}, "required": ["value"]}
        return cls(_acceptable({**schema, **shared}), wrapped)

    def value(self, given: Json | None) -> object:
        return given.get("value") if given and self.wrapped else given


def _acceptable(schema: Any) -> Any:
    """`schema`, with what the CLI might refuse moved into descriptions for the model."""
    if isinstance(schema, list):
        return [_acceptable(one) for one in schema]
    if not isinstance(schema, dict):
        return schema
    kept: Json = {}
    moved: Json = {}
    for keyword, value in schema.items():
        if keyword in _HOLD_NAMED_SCHEMAS:
            kept[keyword] = {name: _acceptable(one) for name, one in value.items()}
        elif keyword in _HOLD_SCHEMAS:
            # Without their moved rules, two choices may both fit.
            kept["anyOf" if keyword == "oneOf" else keyword] = _acceptable(value)
        else:
            (kept if keyword in _PLAIN else moved)[keyword] = value
    if moved:
        also = f"It must also fit: {json.dumps(moved)}"
        kept["description"] = f"{kept.get('description', '')} {also}".strip()
    return kept
