import asyncio
import os
import stat

import pytest

from hmz.flows.errors import EnvError, EnvFileNotFound
from hmz_env_local import LocalMachine


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("data", [b"", bytes(range(256)) * 9000], ids=["empty", "binary"])
async def test_a_file_arrives_exactly_and_its_parents_are_made(machine, tmp_path, data):
    path = tmp_path / "new $folder" / 'it\'s "日本"\n'
    await machine.write(str(path), data)
    assert path.read_bytes() == await machine.read(str(path)) == data
    assert os.listdir(path.parent) == [path.name]


async def test_a_write_replaces_the_file_and_keeps_its_mode(machine, tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    path.chmod(0o640)
    with path.open("rb") as earlier:
        await machine.write(str(path), b"new")
        assert earlier.read() == b"old"
    assert (path.read_bytes(), mode(path)) == (b"new", 0o640)
    await machine.write(str(path), b"", executable=True)
    assert mode(path) == 0o750


async def test_a_write_goes_through_a_link(machine, tmp_path):
    (tmp_path / "link").symlink_to("target")
    await machine.write(f"{tmp_path}/link", b"data")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "target").read_bytes() == b"data"


async def test_many_files_at_once(machine, tmp_path):
    paths = [f"{tmp_path}/many/{number}" for number in range(40)]
    await asyncio.gather(*(machine.write(path, path.encode()) for path in paths))
    assert await asyncio.gather(*map(machine.read, paths)) == [path.encode() for path in paths]


async def test_errors_are_typed_and_name_the_path(machine, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(EnvFileNotFound, match=f"cannot read {tmp_path}/gone"):
        await machine.read(f"{tmp_path}/gone")
    with pytest.raises(EnvError, match="not a regular file"):
        await machine.read(f"{tmp_path}/pipe")
    with pytest.raises(EnvError, match="it is a folder"):
        await machine.write(str(tmp_path), b"")
    with pytest.raises(EnvError, match="a file is in the way"):
        await machine.make_folder(f"{tmp_path}/pipe/below")


async def test_which_and_resources_go_by_the_machines_variables(variables, tmp_path):
    program = tmp_path / "nvidia-smi"
    program.write_text("#!/bin/sh\necho 0, GPU-a, 1; echo 1, GPU-b, 3; echo 2, GPU-c, 2\n")
    program.chmod(0o755)
    machine = await LocalMachine.open(
        {**variables, "PATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": "1,GPU-c"}
    )
    try:
        assert await machine.which("nvidia-smi") == str(program)
        assert await machine.which("sh") is None
        found = await machine.resources()
    finally:
        await machine.aclose()
    assert (found.gpu_count, found.gpu_memory) == (2, 2 * 2**20)
    assert 1 <= found.cpu_count <= os.cpu_count()
    assert found.memory > 2**27
