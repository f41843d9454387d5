import json

import pytest

from hmz.flows import UnsupportedOperation

pytestmark = pytest.mark.real


async def test_an_image_for_a_model_that_codex_lists_as_text_only_is_an_error(codex, sealed):
    catalog = json.loads(sealed.run("codex", "debug", "models", "--bundled", check=True).stdout)
    for model in catalog["models"]:
        model["input_modalities"] = ["text"]
    (file := sealed.home / "models.json").write_text(json.dumps(catalog))
    config = sealed.home / ".codex/config.toml"
    config.write_text(f'model_catalog_json = "{file}"\n{config.read_text()}')
    async with codex.running() as live:
        with pytest.raises(UnsupportedOperation, match="would drop the images"):
            await live.turn("Look.", images=[b"GIF89a"])
        assert await live.turn("[[say: blind]]") == "blind"
