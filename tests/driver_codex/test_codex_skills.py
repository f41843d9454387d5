import pytest

pytestmark = pytest.mark.real


@pytest.mark.parametrize("model", ["codex", "code_mode"])
async def test_the_model_is_told_what_a_skill_is_for(request, model):
    trial = request.getfixturevalue(model)
    async with trial.running(skilled=True) as stage:
        await stage.turn("Hello.", await stage.skilled.spawn())
        assert trial.model.was_told("How to polish a tusk.")
