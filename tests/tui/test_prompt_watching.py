"""The prompt on a run of another process."""

import pytest

from hmz.sdk import Hmz

pytestmark = pytest.mark.slow

FORM = """
import enum
class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"
class Plan(BaseModel):
    count: int = Field(gt=0)
    tags: list[str] = []
    colour: Colour | None = None
"""


@pytest.fixture
async def detached(sealed):
    async def detached(flow, task):
        return (await Hmz().start_detached(flow, task, ["fake"])).id

    yield detached
    for run in Hmz().runs:
        if run.status == "running":
            Hmz().runs.stop(run.id)
            async for _ in Hmz().runs.follow(run.id):
                pass


async def test_typing_steers_and_then_answers(prompt, detached, sealed):
    run = await detached("chat", "[[bash: until test -e go; do sleep 0.1; done]]")
    async with prompt() as user:
        await user.send(f"/runs {run}")
        await user.sees("agent is working", "type to steer")
        await user.press(*"please use ss", "enter")
        await user.sees("was steered: please use ss")
        (sealed.project / "go").touch()
        await user.sees("chat waits for you")
        await user.send("[[ask: Which one? | red | blue]] [[recall:]]")
        await user.sees("? Which one?", "enter answers")
        await user.send("blue")
        await user.sees("● blue")
        await user.press("escape")
        await user.sees("chat with fake")
    assert Hmz().runs.get(run).status == "running"


async def test_a_form_is_made_from_the_schema_and_checked_by_the_run(prompt, detached, write_flow):
    body = 'return await human.run("How many?", session=await human.spawn(), output_schema=Plan)'
    write_flow("planner", body, FORM)
    run = await detached("planner", "go")
    async with prompt() as user:
        await user.until(lambda: Hmz().runs.get(run).questions)
        await user.send("/runs")
        await user.sees("waiting")
        await user.press("enter")
        wrong, fixed = ["0", "enter", *'["a"]', "enter", "right"], ["end", "backspace", "2"]
        for keys, outcome in ((wrong, "greater than 0"), (fixed, "planner finished")):
            await user.sees("? How many?", "enter opens the form")
            await user.send("")
            await user.sees("Plan", "count")
            await user.press(*keys, "ctrl+s")
            await user.sees(outcome)
        await user.sees("the run has ended")
    assert Hmz().runs.get(run).result == {"count": 2, "tags": ["a"], "colour": "red"}
