"""An output schema as the input of the tool through which Claude Code takes the answer."""

from dataclasses import dataclass

from pydantic import BaseModel

from hmz.plugins import Json

OUTPUT_TOOL = "StructuredOutput"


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
        return cls({**schema, **shared}, wrapped)

    def value(self, given: Json | None) -> object:
        return given.get("value") if given and self.wrapped else given
