import asyncio
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from hmz.flows.errors import EnvUnavailable, InputError
from hmz.plugins import EnvRequest
from hmz_env_local._local import LocalKind


@pytest.fixture
async def kind(tmp_path, variables, monkeypatch):
    monkeypatch.setenv("HOME", variables["HOME"])
    kind = LocalKind(SimpleNamespace(folder=tmp_path))
    yield kind
    await kind.aclose(finished=True)


async def test_roles_share_one_machine_until_the_run_ends(kind, tmp_path):
    workdirs = {
        "": tmp_path,
        "./home/": tmp_path / "home",
        "..": tmp_path.parent,
        "~": tmp_path / "home",
        "/usr": "/usr",
    }
    workspaces = await asyncio.gather(
        *(kind.open(EnvRequest(role="r", workdir=w)) for w in workdirs)
    )
    assert [each.workdir for each in workspaces] == list(map(str, workdirs.values()))
    (machine,) = {each.machine for each in workspaces}
    assert os.path.isdir(machine.run_folder)
    await kind.aclose(finished=False)
    assert not os.path.exists(os.path.dirname(machine.run_folder))
    assert not machine.available
    with pytest.raises(EnvUnavailable):
        await machine.which("sh")


async def test_bad_requests_are_refused(kind):
    with pytest.raises(EnvUnavailable, match=r"box: the workdir .*/gone does not exist"):
        await kind.open(EnvRequest(role="box", workdir="./gone"))
    with pytest.raises(InputError, match="takes no @host"):
        await kind.open(EnvRequest(role="box", where="host"))


def test_declaring_the_kind_imports_no_implementation():
    script = (
        "import sys, hmz_env_local.plugin as plugin\n"
        "print(plugin.hmz_env_kinds()[0].name, [m for m in sys.modules if 'env_local._' in m])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "local []\n"
