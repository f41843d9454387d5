"""Forms made from schemas and from flows' declarations."""

import enum
import re
from types import SimpleNamespace
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from hmz.flows import InputError
from hmz.sdk import RunSummary
from hmz_web._forms.budget import resume_fields
from hmz_web._forms.schema import read_fields, schema_fields

PICKY = """\
from typing import NotRequired
from hmz.flows import *
class Agents(AgentCollection):
    anyone: Agent
    picky: NotRequired[CodexAgent]
    human: Outworlder
@flow(agents=Agents, envs=EnvCollection, params=FlowParams)
async def picky(task, *, agents, envs, params, ctx): ...
"""


class Colour(enum.Enum):
    RED = "red"


class Everything(BaseModel):
    merge: bool
    colour: Colour
    size: Literal[1, 2] = 2
    note: str = Field(default="none", description="Why")
    count: int | None
    share: float = 0.5
    tags: list[str] = []


def test_a_schema_becomes_fields_whose_values_fit_it():
    schema = Everything.model_json_schema()
    assert [(one.label, one.kind, one.required) for one in schema_fields(schema)] == [
        ("Merge", "choice", True),
        ("Colour", "choice", True),
        ("Size", "choice", False),
        ("Note", "text", False),
        ("Count", "integer", False),
        ("Share", "number", False),
        ("Tags", "json", False),
    ]
    given = {"merge": "false", "colour": '"red"', "note": "1", "share": ".25", "tags": '["a"]'}
    values = read_fields(schema, {f"field.{name}": text for name, text in given.items()})
    assert Everything(**values) == Everything(
        merge=False, colour="red", note="1", count=None, share=0.25, tags=["a"]
    )
    with pytest.raises(InputError, match="Tags must be valid JSON"):
        read_fields(schema, {"field.tags": "a, b"})


def test_a_schema_with_no_properties_takes_json():
    assert read_fields({"type": "object"}, {"value": '{"a": 1}'}) == {"a": 1}


@pytest.mark.slow
def test_a_role_is_offered_only_the_clis_that_can_fill_it(web, sealed):
    (folder := sealed.project / ".hmz/flows").mkdir(parents=True)
    (folder / "picky.py").write_text(PICKY)
    (folder / "broken.py").write_text("import walrus")
    (programs := sealed.root / "bin").mkdir()
    for name in ("claude", "codex"):
        (programs / name).touch(0o755)
    sealed.export(PATH=str(programs))

    page = web.get("/new/setup?flow=picky").text
    selects = re.findall(r'name="agent\.(\w+)"(.*?)</select>', page, re.DOTALL)
    assert {role: re.findall(r'value="(\w*)"', options) for role, options in selects} == {
        "anyone": ["claude", "codex", "fake"],
        "picky": ["", "codex"],
    }
    assert "It does not load" in web.get("/new").text


@pytest.mark.slow
def test_only_a_listed_flow_of_a_known_project_is_loaded(web, sealed):
    (elsewhere := sealed.root / "elsewhere.py").write_text("open(__file__ + '.ran', 'w')")
    assert web.get(f"/new/setup?flow={elsewhere}").status_code == 404
    assert web.get(f"/new?project={sealed.root}").status_code == 404
    assert not elsewhere.with_suffix(".py.ran").exists()


@pytest.mark.parametrize(
    ("options", "shown"), [({}, ""), ({"max_cost": 7}, "7"), ({"max_cost": None}, "inf")]
)
def test_the_resume_form_shows_the_ceiling_that_the_run_keeps(web, record, options, shown):
    run = record(status="stopped", budget={"cost": 1}, options=options)
    assert ceiling_in(web.get(f"/runs/{run}/resume")) == shown


@pytest.mark.slow
def test_a_new_runs_form_shows_the_ceiling_of_the_settings(web):
    (folder := web.hmz.folder / ".hmz").mkdir(exist_ok=True)
    (folder / "config.toml").write_text("max_cost = 500")
    assert ceiling_in(web.get("/new/setup?flow=chat")) == "500"


def ceiling_in(response):
    return re.search(r'name="max_cost"[^>]* value="([^"]*)"', response.text)[1]


def test_a_limit_that_refused_a_request_is_raised_though_usage_is_below_it():
    started = SimpleNamespace(budget={"output_tokens": 900}, options={"max_cost": 1})
    usage = {"cost": 0.9, "output_tokens": 800}
    run = RunSummary(id="a", status="spent", usage=usage, refusing_limits={"max_cost": 2.5})
    values = {field.name: field.value for field in resume_fields(started, run)}
    assert (values["max_cost"], values["budget.output_tokens"]) == ("4", "900")
