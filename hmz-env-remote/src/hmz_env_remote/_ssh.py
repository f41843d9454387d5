"""The `ssh` kind: a folder on a host that the system's OpenSSH can reach."""

import asyncio
import os
import re
import shlex
from collections.abc import Sequence

from hmz.flows.errors import (
    EnvCommandTimeout,
    EnvError,
    EnvFileNotFound,
    EnvPermissionDenied,
    EnvUnavailable,
    InputError,
)
from hmz.plugins import EnvKind, EnvRequest, Services, Workspace
from hmz_env_remote._remote import (
    LinkSettings,
    RemoteMachine,
    Seconds,
    checked_workdir,
    require_client,
)

# Neither name can pass for an option, or mean anything to the shell that runs a ProxyCommand.
_ADDRESS = re.compile(
    r"(?P<user>\w[\w.@+-]*@)?"
    r"(?:(?P<host>\w[\w.+-]*)|\[(?P<ipv6>[\w:][\w:.%]*)\])"
    r"(?::(?P<port>[0-9]{1,5}))?"
)
_OPTIONS = (
    "BatchMode=yes",
    # A master that the user has open is used. None is started, as it would outlive the run.
    "ControlMaster=no",
    "RemoteCommand=none",
    "RequestTTY=no",
    "LogLevel=ERROR",
)
# The first that matches ssh's complaint counts. None of them is mended by trying again.
_REFUSALS: Sequence[tuple[str, type[EnvError], str]] = (
    (
        r"IDENTIFICATION HAS CHANGED|Host key for .* has changed",
        EnvUnavailable,
        "the host key of {name} has changed: if you know why, run `{ssh}` to see how to mend it",
    ),
    (
        r"Host key verification failed",
        EnvUnavailable,
        "the host key of {name} is not known: run `{ssh}` once, to check and accept it",
    ),
    (
        r"Permission denied \(|Too many authentication failures",
        EnvPermissionDenied,
        "{name} refused every key, and hmz asks for no password: "
        "make `{ssh}` log in without a prompt, with ssh-add or ssh-copy-id",
    ),
)
_VARIABLES_MARK = "hmz-variables"


class SshSettings(LinkSettings):
    connect_timeout: Seconds = 12


class SshMachine(RemoteMachine):
    def __init__(self, where: str, destination: Sequence[str], settings: SshSettings) -> None:
        # BatchMode does not reach a jump host's ssh, which has no terminal but could open a window.
        super().__init__(where, "ssh", settings, {**os.environ, "SSH_ASKPASS_REQUIRE": "never"})
        self._destination = destination
        self._login_seconds = settings.connect_timeout
        self._logging_in = asyncio.Lock()
        self._has_logged_in = False

    async def launch_command(self, python_arguments: Sequence[str]) -> Sequence[str]:
        options = [f"-o{option}" for option in _OPTIONS]
        command = shlex.join(self.python_command(python_arguments))
        return ["ssh", *options, *self._destination, f"exec {command}"]

    def explain_loss(self, complaint: str) -> EnvError:
        for pattern, error, text in _REFUSALS:
            if re.search(pattern, complaint):
                ssh = shlex.join(["ssh", *self._destination])
                return error(text.format(name=self.name, ssh=ssh))
        return super().explain_loss(complaint)

    async def log_in(self, services: Services) -> None:
        """Connect, and take on the variables of a login shell."""
        async with self._logging_in:
            await self.connect()
            if self._has_logged_in:
                return
            if login := await self._login_variables():
                path = _restored_path(login.get("PATH", ""), self.variables.get("PATH", ""))
                self.variables = {**login, "PATH": path}
            else:
                services.notify(
                    f"the login shell on {self.name} did not run a command, "
                    "so what its profile adds to PATH is missing",
                    "warning",
                )
            # A bash that finds itself the first shell under sshd reads ~/.bashrc, noise and all.
            self.variables = {**self.variables, "SHLVL": "1"}
            self._has_logged_in = True

    async def _login_variables(self) -> dict[str, str]:
        """They are asked for on the side, where a profile may print, read or exit as it likes."""
        script = f"echo {_VARIABLES_MARK}; /usr/bin/env -0"
        command = [self.variables.get("SHELL") or "/bin/sh", "-l", "-c", script]
        try:
            done = await self.run(command, cwd="/", timeout=self._login_seconds)
        except (EnvCommandTimeout, EnvFileNotFound):
            return {}
        listing = done.stdout.decode(errors="surrogateescape").partition(f"{_VARIABLES_MARK}\n")[2]
        return dict(entry.split("=", 1) for entry in listing.split("\0")[:-1] if "=" in entry)


def _restored_path(login: str, from_sshd: str) -> str:
    """Debian's /etc/profile drops the PATH that sshd gave.

    Each lost folder goes back ahead of the one that followed it, lest /usr/bin hide it.
    """
    folders = list(dict.fromkeys(filter(None, login.split(":"))))
    place = len(folders)
    for folder in reversed(dict.fromkeys(filter(None, from_sshd.split(":")))):
        if folder in folders:
            place = folders.index(folder)
        else:
            folders.insert(place, folder)
    return ":".join(folders)


class SshKind(EnvKind):
    """Roles on one host share one connection."""

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._machines: dict[str, SshMachine] = {}

    async def open(self, request: EnvRequest) -> Workspace:
        where, destination = request.where, _destination(request)
        settings = self.services.settings.read("ssh", SshSettings)
        await require_client(request, "ssh", "install OpenSSH's client")
        if where not in self._machines:
            self._machines[where] = SshMachine(where, destination, settings)
        machine = self._machines[where]
        await machine.log_in(self.services)
        workdir = await checked_workdir(machine, request, machine.home)
        return Workspace(
            machine=machine, workdir=workdir, backend="ssh", provider=where, is_local=False
        )

    async def aclose(self, *, finished: bool) -> None:
        await asyncio.gather(*(machine.aclose() for machine in self._machines.values()))


def _destination(request: EnvRequest) -> list[str]:
    """ssh's arguments for `[USER@]HOST[:PORT]`."""
    address = _ADDRESS.fullmatch(request.where)
    if address is None or not 0 < int(address["port"] or 22) < 2**16:
        fault = f"{request.where!r} is not a host" if request.where else "ssh needs a host"
        raise InputError(
            f"{request.role}: {fault}: write -e {request.role}=ssh@[USER@]HOST[:PORT]/PATH"
        )
    port = ["-p", address["port"]] if address["port"] else []
    return [*port, (address["user"] or "") + (address["host"] or address["ipv6"])]
