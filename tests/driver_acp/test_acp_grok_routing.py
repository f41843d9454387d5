import pytest

from hmz.flows import Permission, UnsupportedOperation
from hmz.flows.errors import EnvFileNotFound
from hmz.plugins import Completed, Fence, Provider, SessionSetup
from hmz_driver_acp._grok_routing import GrokRouting

KEY = {"XAI_API_KEY": "key"}


class Files:
    """A machine that has only these files in Grok's folder."""

    home = "/home/user"

    def __init__(self, files):
        self.variables = {}
        self.files = files

    async def read(self, path):
        folder, _, name = path.rpartition("/")
        if folder != f"{Files.home}/.grok" or name not in self.files:
            raise EnvFileNotFound(path)
        return self.files[name].encode()

    async def run(self, command, cwd):
        return Completed(0 if command[-1].rpartition("/")[2] in self.files else 1, b"", b"")


def setup(variables):
    return SessionSetup(fence=Fence(Permission(), "/work"), variables=variables)


@pytest.mark.parametrize(
    ("files", "variables", "reason"),
    [
        ({}, {}, "XAI_API_KEY is not set"),
        ({"auth.json": "{}"}, KEY, "a login"),
        ({}, KEY | {"GROK_MODELS_BASE_URL": "http://127.0.0.1:1"}, "GROK_MODELS_BASE_URL"),
        ({"config.toml": '[model.grok-4.6]\napi_key = "other"'}, KEY, "a model's api_key"),
        ({"requirements.toml": '[endpoints]\nxai_api_base_url = "x"'}, KEY, r"\[endpoints\]"),
        ({"config.toml": "["}, KEY, "invalid TOML"),
    ],
)
async def test_anything_but_xais_key_is_refused(files, variables, reason):
    with pytest.raises(UnsupportedOperation, match=reason):
        await GrokRouting().find_provider(setup(variables), Files(files))


async def test_the_settings_are_read_from_the_accounts_own_home():
    machine = Files({"config.toml": '[model.mine]\napi_key = "other"'})
    machine.home = "/home/other"
    with pytest.raises(UnsupportedOperation, match="a model's api_key"):
        await GrokRouting().find_provider(setup(KEY | {"HOME": Files.home}), machine)


async def test_an_agent_cannot_leave_the_gateway_by_editing_the_settings():
    routing, machine = GrokRouting(), Files({"config.toml": "[model.mine]\ntemperature = 1"})
    expected = Provider(base_url="https://api.x.ai/v1", api_key="key")
    assert await routing.find_provider(setup(KEY), machine) == expected
    machine.files["config.toml"] += '\nbase_url = "http://127.0.0.1:1"'
    assert await routing.find_provider(setup(KEY), machine) == expected
