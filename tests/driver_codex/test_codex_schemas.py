from typing import Any

import pytest
from pydantic import BaseModel, Field, RootModel

pytestmark = pytest.mark.real


class Tree(BaseModel):
    name: str = Field(default="oak", pattern="^[a-z]+$")
    default: "Tree | None" = None


class Counts(BaseModel):
    by_name: dict[str, int]


class Pair(BaseModel):
    both: tuple[int, str]


class Anything(BaseModel):
    value: Any


async def test_a_schema_is_made_strict_or_else_asked_for_in_words(codex):
    def format_sent():
        return codex.sealed.model.agent_requests[-1].body.get("text", {}).get("format")

    async with codex.running() as stage:
        tree = await stage.turn('[[say: {"name": "elm", "default": null}]]', output_schema=Tree)
        assert tree == Tree(name="elm")
        sent = format_sent()["schema"]
        for one in (sent, sent["$defs"]["Tree"]):
            assert (one["required"], one["additionalProperties"]) == (["name", "default"], False)
            assert one["properties"]["name"].keys() == {"type", "title", "description"}
            assert "^[a-z]+$" in one["properties"]["name"]["description"]

        values = Counts(by_name={"a": 1}), Pair(both=(1, "a")), Anything(value=1), RootModel[int](3)
        for value in values:
            prompt = f"[[say: {value.model_dump_json()}]]"
            assert await stage.turn(prompt, output_schema=type(value)) == value
            assert format_sent() is None
            assert codex.model.was_told(f'"title": "{type(value).__name__}"')
