from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from hmz.flows import Permission
from hmz.flows.errors import EnvFileNotFound
from hmz.plugins import Fence, SessionSetup
from hmz_driver_acp import _gemini, _grok, _opencode, _qwen


@pytest.mark.parametrize(
    ("profile", "folder"),
    [(_gemini, ".gemini"), (_grok, ".grok"), (_opencode, ".config/opencode"), (_qwen, ".qwen")],
    ids=[".gemini", ".grok", ".config/opencode", ".qwen"],
)
@pytest.mark.parametrize("variables", [{}, {"HOME": "/accounts/work"}])
async def test_a_cli_may_write_its_folder_in_the_accounts_home(profile, folder, variables):
    machine = SimpleNamespace(
        home="/home/user",
        run_folder="/run",
        variables={},
        can_fence=True,
        read=AsyncMock(side_effect=EnvFileNotFound("no file")),
        write=AsyncMock(),
    )
    setup = SessionSetup(fence=Fence(Permission(), "/work"), variables=variables)
    launch = await profile._prepare(setup, machine)
    assert f"{variables.get('HOME', '/home/user')}/{folder}" in launch.writable
