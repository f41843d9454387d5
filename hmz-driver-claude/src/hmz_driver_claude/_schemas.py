"""Converting an output schema into the input schema of Claude Code's `StructuredOutput` tool."""

from dataclasses import dataclass

from pydantic import BaseModel

from hmz.plugins import Json, inline_root_ref, reduce_schema

OUTPUT_TOOL = "StructuredOutput"

# The CLI silently omits the tool if its schema has a keyword that draft 7 lacks, or a pattern that
# JavaScript rejects. So only these keywords are sent as rules.
_SAFE_KEYWORDS = {
    *("$defs", "properties", "additionalProperties", "propertyNames", "items"),
    *("allOf", "anyOf", "oneOf"),
    *("$ref", "type", "enum", "const", "required", "title", "description", "default", "format"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "uniqueItems"),
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
}


@dataclass(frozen=True)
class OutputSchema:
    """A tool's input must be an object, so any other type is wrapped as `{"value": ...}`."""

    json: Json
    is_wrapped: bool

    @classmethod
    def for_model(cls, model: type[BaseModel]) -> "OutputSchema":
        schema = inline_root_ref(model.model_json_schema())
        definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
        is_wrapped = schema.get("type") != "object"
        if is_wrapped:
            schema = {"type": "object", "properties": {"value": schema}, "required": ["value"]}
        reduced = reduce_schema(schema | definitions, _SAFE_KEYWORDS, prefix="It must also fit: ")
        return cls(reduced, is_wrapped)

    def unwrap(self, tool_input: Json | None) -> object:
        return tool_input.get("value") if tool_input and self.is_wrapped else tool_input
