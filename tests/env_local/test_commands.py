import asyncio
import os
import shlex
import signal
import sys

import anyio
import pytest

from hmz.flows.errors import (
    EnvError,
    EnvFileNotFound,
    EnvPermissionDenied,
    EnvUnavailable,
)
from hmz.plugins import limits

SPECIAL_CHARACTERS = "a b 'c' \"d\" $e `f` \\ é 日本\n*"


async def test_status_and_streams_are_kept_apart(machine):
    done = await machine.run("cat; echo oops >/dev/stderr; exit 255", cwd="/", input=b"in")
    assert done == (255, b"in", b"oops\n")


async def test_a_signal_gives_a_negative_status(machine):
    assert (await machine.run("kill -USR1 $$", cwd="/")).status == -signal.SIGUSR1


async def test_odd_arguments_and_folders_arrive_exactly(machine, tmp_path):
    folder = tmp_path / SPECIAL_CHARACTERS
    folder.mkdir()
    argv = [
        "sh",
        "-c",
        'printf "%s|" "$(pwd -P)" "$@"',
        "sh",
        SPECIAL_CHARACTERS,
        "",
        os.fsdecode(b"\xff"),
    ]
    done = await machine.run(argv, cwd=str(folder))
    assert done.stdout == f"{folder}|{SPECIAL_CHARACTERS}||".encode() + b"\xff|"


async def test_binary_data_far_larger_than_any_buffer_passes_both_ways(machine):
    data = os.urandom(5_000_000)
    assert (await machine.run(["cat"], cwd="/", input=data)).stdout == data


async def test_the_callers_variables_override_the_machines(machine, variables):
    done = await machine.run(["env"], cwd="/", variables={"HOME": None, "NEW": "a=b"})
    lines = {line for line in done.stdout.decode().splitlines() if "HMZ_SUBREAPER" not in line}
    assert lines == {f"PATH={variables['PATH']}", "NEW=a=b"}
    assert (machine.home, machine.variables) == (variables["HOME"], variables)


async def test_variables_are_on_no_command_line(machine):
    secret = os.urandom(8).hex()
    listing = "import psutil; print([one.info for one in psutil.process_iter(['cmdline'])])"
    script = f'echo "$TOKEN" >&2; {shlex.join([sys.executable, "-c", listing])}; exit'
    done = await machine.run(script, cwd="/", variables={"TOKEN": secret})
    assert done.stderr.decode().strip() == secret
    assert b"hmz-supervisor" in done.stdout
    assert secret.encode() not in done.stdout


async def test_a_program_inherits_no_file_and_no_ignored_signal(machine):
    assert (await machine.run(["ls", "/dev/fd/"], cwd="/")).stdout.split()[:5] == b"0 1 2 3".split()
    assert (await machine.run("trap", cwd="/")).stdout == b""


async def test_what_cannot_start_has_a_typed_error(machine, tmp_path):
    (tmp_path / "plain").touch()
    await machine.write(f"{tmp_path}/script", b"#!/no/such\n", executable=True)
    for argv, cwd, kind, words in [
        (["no-such-program"], "/", EnvFileNotFound, "no-such-program: it is not on PATH"),
        (["./gone"], tmp_path, EnvFileNotFound, "./gone"),
        (["./script"], tmp_path, EnvFileNotFound, "interpreter"),
        (["./plain"], tmp_path, EnvPermissionDenied, "./plain"),
        (["true"], tmp_path / "gone", EnvUnavailable, "gone"),
        (["true", "\0"], "/", EnvError, "null"),
        ([], "/", EnvError, "empty"),
    ]:
        with pytest.raises(EnvError, match=words) as raised:
            await machine.start(argv, cwd=str(cwd))
        assert raised.type is kind


async def test_unread_output_blocks_only_its_own_process(machine, tmp_path):
    script = "echo begun >&2; head -c 3000000 /dev/zero; touch finished"
    flood = await machine.start(["sh", "-c", script], cwd=str(tmp_path))
    assert await flood.stderr.receive() == b"begun\n"
    assert len((await machine.run("head -c 9000000 /dev/zero", cwd="/")).stdout) == 9_000_000
    assert not (tmp_path / "finished").exists()
    assert sum([len(chunk) async for chunk in flood.stdout]) == 3_000_000
    assert await flood.wait() == 0


async def test_unread_input_blocks_only_its_sender(machine):
    non_reader = await machine.start(["sleep", "300"], cwd="/")
    sending = asyncio.ensure_future(non_reader.stdin.send(bytes(2_000_000)))
    assert (await machine.run("echo ok", cwd="/")).stdout == b"ok\n"
    assert not sending.done()
    await non_reader.end()
    with pytest.raises(anyio.BrokenResourceError):
        await sending
    with pytest.raises(anyio.BrokenResourceError):
        await non_reader.stdin.send(b"late")


async def test_output_is_still_there_after_the_end(machine):
    process = await machine.start(["head", "-c", "270000", "/dev/zero"], cwd="/")
    await process.wait()
    await process.end()
    assert sum([len(chunk) async for chunk in process.stdout]) == 270_000


async def test_closing_an_output_breaks_the_programs_pipe(machine):
    process = await machine.start(["yes"], cwd="/")
    await process.stdout.aclose()
    assert await process.wait() == -signal.SIGPIPE
    with pytest.raises(anyio.ClosedResourceError):
        await process.stdout.receive()


async def test_too_much_output_ends_the_command(machine, monkeypatch):
    monkeypatch.setattr(limits, "COMMAND_OUTPUT_BYTES", limits.MIB)
    with pytest.raises(EnvError, match="more than 1 MiB"):
        await machine.run(["yes"], cwd="/")
