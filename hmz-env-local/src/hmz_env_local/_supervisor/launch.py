"""Starts a program: sets its working directory, variables and fence, then calls exec."""

from __future__ import annotations

import os
import signal

from . import fence, host, process_tree, wire
from .loop import fork, write_all
from .paths import which

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from .folders import RunFolders


def spawn(request: wire.Message, folders: RunFolders, streams: Sequence[int]) -> int:
    """Start the program as a child, and return its pid once exec has succeeded."""
    reader, writer = os.pipe()

    def child() -> None:
        try:
            _execute(request, folders, streams)
        except Exception as error:
            write_all(writer, wire.encode(wire.error_reply(error, f"run {request['argv'][0]}")))

    pid = fork(child, [*streams, writer, *descriptors_of(request)])
    os.close(writer)
    with open(reader, "rb") as failures:
        for failure, _ in wire.Decoder().feed(failures.read()):
            os.waitpid(pid, 0)
            raise wire.RequestError(failure["error"], failure["reason"])
    return pid


def descriptors_of(request: wire.Message) -> list[int]:
    """Return the supervisor's descriptors that the request refers to, which a fork must keep."""
    return [request["channel"]] if "channel" in request else []


def _execute(request: wire.Message, folders: RunFolders, streams: Sequence[int]) -> None:
    os.setsid()
    process_tree.die_with_parent()
    argv, cwd = request["argv"], request["cwd"]
    _change_directory(cwd)
    inherited = request["inherited"]
    if "PWD" in inherited:
        inherited["PWD"] = cwd
    program = _locate(argv[0], _merge_variables(inherited, request["variables"]))
    if request["ports"] is not None:
        from . import network

        network.isolate(request["ports"], request["channel"])
    if request["fence"] is not None:
        variables = _merge_variables(inherited, request["variables"])
        program, argv, changes = fence.enter(request, folders, program, variables)
        if changes:
            inherited.update(changes, HMZ_FENCE_VARIABLES=" ".join(sorted(changes)))
    for target, fd in enumerate(streams):
        os.dup2(fd, target)
    host.restore_file_limit()
    # Reset signals: ignored and blocked ones are inherited across exec, as with `nohup`.
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        if signal.getsignal(number) not in (signal.SIG_DFL, None):
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        os.execve(program, argv, _merge_variables(inherited, request["variables"]))
    except FileNotFoundError:
        raise wire.RequestError(
            wire.MISSING, f"cannot run {program}: its interpreter is missing"
        ) from None


def _change_directory(cwd: str) -> None:
    try:
        os.chdir(cwd)
    except OSError as error:
        kind = wire.DENIED if isinstance(error, PermissionError) else wire.UNAVAILABLE
        raise wire.RequestError(kind, f"cannot work in {cwd}: {error.strerror}") from None


def _locate(program: str, variables: dict[str, str]) -> str:
    if "/" in program:
        os.stat(program)
        return program
    found = which(program, variables)
    if found is None:
        raise wire.RequestError(wire.MISSING, f"cannot run {program}: it is not on PATH")
    return found


def _merge_variables(inherited: dict[str, str], changes: dict[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in {**inherited, **changes}.items() if value is not None}
