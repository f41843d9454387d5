"""The `ssh` kind: a folder on a host that the system's OpenSSH can reach."""

import asyncio
import logging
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
    ConnectionSettings,
    RemoteMachine,
    Seconds,
    checked_workdir,
    require_client,
)

log = logging.getLogger("hmz.env.ssh")

# Neither the user nor the host can be read as an option, or contain characters special to the shell
# that runs a ProxyCommand.
_ADDRESS = re.compile(
    r"(?P<user>\w[\w.@+-]*@)?"
    r"(?:(?P<host>\w[\w.+-]*)|\[(?P<ipv6>[\w:][\w:.%]*)\])"
    r"(?::(?P<port>[0-9]{1,5}))?"
)
_OPTIONS = (
    "BatchMode=yes",
    # Use the user's ControlMaster if one is open. Never start one: it would outlive the run.
    "ControlMaster=no",
    "RemoteCommand=none",
    "RequestTTY=no",
    "LogLevel=ERROR",
)
# Errors that a retry cannot fix. The first pattern that matches ssh's stderr is used.
_PERMANENT_ERRORS: Sequence[tuple[str, type[EnvError], str]] = (
    (
        r"IDENTIFICATION HAS CHANGED|Host key for .* has changed",
        EnvUnavailable,
        "the host key of {name} has changed: if you know why, run `{ssh}` to see how to fix it",
    ),
    (
        r"Host key verification failed",
        EnvUnavailable,
        "the host key of {name} is not known: run `{ssh}` once, to check and accept it",
    ),
    (
        r"Permission denied \(|Too many authentication failures",
        EnvPermissionDenied,
        "{name} refused every key, and hmz cannot prompt for a password: "
        "make `{ssh}` log in without a prompt, with ssh-add or ssh-copy-id",
    ),
)
_VARIABLES_MARK = "hmz-variables"


class SshSettings(ConnectionSettings):
    connect_timeout: Seconds = 12


class SshMachine(RemoteMachine):
    def __init__(self, where: str, destination: Sequence[str], settings: SshSettings) -> None:
        # BatchMode does not apply to a jump host's ssh, which could open an askpass window.
        super().__init__(where, "ssh", settings, {**os.environ, "SSH_ASKPASS_REQUIRE": "never"})
        self._destination = destination
        self._login_seconds = settings.connect_timeout
        self._login_lock = asyncio.Lock()
        self._has_logged_in = False

    async def launch_command(self, python_arguments: Sequence[str]) -> Sequence[str]:
        options = [f"-o{option}" for option in _OPTIONS]
        command = shlex.join(self.python_command(python_arguments))
        return ["ssh", *options, *self._destination, f"exec {command}"]

    def explain_loss(self, complaint: str) -> EnvError:
        for pattern, error, text in _PERMANENT_ERRORS:
            if re.search(pattern, complaint):
                ssh = shlex.join(["ssh", *self._destination])
                return error(text.format(name=self.name, ssh=ssh))
        return super().explain_loss(complaint)

    async def log_in(self, services: Services) -> None:
        """Connect, and adopt the environment variables of a login shell."""
        async with self._login_lock:
            await self.connect()
            if self._has_logged_in:
                return
            if login := await self._login_variables():
                path = _restore_path(login.get("PATH", ""), self.variables.get("PATH", ""))
                self.variables = {**login, "PATH": path}
            else:
                services.notify(
                    f"the login shell on {self.name} did not run a command, "
                    "so what its profile adds to PATH is missing",
                    "warning",
                )
            # Without SHLVL, bash assumes that sshd started it and runs ~/.bashrc, which may print.
            self.variables = {**self.variables, "SHLVL": "1"}
            self._has_logged_in = True
            log.debug("logged in to %s; home is %s", self.name, self.home)

    async def _login_variables(self) -> dict[str, str]:
        """Read a login shell's variables, in a separate process that a profile cannot disrupt."""
        script = f"echo {_VARIABLES_MARK}; /usr/bin/env -0"
        command = [self.variables.get("SHELL") or "/bin/sh", "-l", "-c", script]
        try:
            done = await self.run(command, cwd="/", timeout=self._login_seconds)
        except (EnvCommandTimeout, EnvFileNotFound) as error:
            log.debug("the login shell on %s failed: %s", self.name, error)
            return {}
        listing = done.stdout.decode(errors="surrogateescape").partition(f"{_VARIABLES_MARK}\n")[2]
        return dict(entry.split("=", 1) for entry in listing.split("\0")[:-1] if "=" in entry)


def _restore_path(login: str, from_sshd: str) -> str:
    """Return the `login` PATH with the folders that it dropped from sshd's PATH put back.

    Debian's /etc/profile discards sshd's PATH. Each folder is inserted before the one that used to
    follow it, so that /usr/bin does not shadow it.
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
    """Opens workspaces over ssh. Roles on the same host share one connection."""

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
        machine.protect(workdir)
        return Workspace(
            machine=machine, workdir=workdir, backend="ssh", provider=where, is_local=False
        )

    async def aclose(self, *, finished: bool) -> None:
        await asyncio.gather(*(machine.aclose() for machine in self._machines.values()))


def _destination(request: EnvRequest) -> list[str]:
    """Return ssh's arguments for `[USER@]HOST[:PORT]`."""
    address = _ADDRESS.fullmatch(request.where)
    if address is None or not 0 < int(address["port"] or 22) < 2**16:
        problem = f"{request.where!r} is not a host" if request.where else "ssh needs a host"
        raise InputError(
            f"{request.role}: {problem}: write -e {request.role}=ssh@[USER@]HOST[:PORT]/PATH"
        )
    port = ["-p", address["port"]] if address["port"] else []
    return [*port, (address["user"] or "") + (address["host"] or address["ipv6"])]
