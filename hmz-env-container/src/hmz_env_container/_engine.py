"""Docker or Podman, through its own command line."""

import json
import logging
import os
import shutil
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import anyio
from anyio.streams.text import TextReceiveStream

from hmz.flows import EnvUnavailable
from hmz.plugins import RUN_MARK, strip_control_codes

log = logging.getLogger("hmz.env.container")

_COMMAND_SECONDS = 60
_PROGRESS_SECONDS = 2
_OTHER = {"docker": "podman", "podman": "docker"}


@dataclass(frozen=True, kw_only=True)
class Engine:
    """An engine that has answered, and what it said about itself."""

    name: str
    program: str
    is_podman: bool
    """Whether the client is Podman's, which is sometimes installed as `docker`."""
    is_rootless: bool
    cpu_count: int
    memory: int
    rejected_limits: frozenset[str]
    """Of "cpu" and "memory", those that would keep a container from starting."""

    @classmethod
    async def find(cls, name: str, role: str) -> Self:
        """Ask the engine about itself. Raise `EnvUnavailable` if it is missing or does not run."""
        program = shutil.which(name)
        if program is None:
            other = f", or use -e {role}={_OTHER[name]}" if shutil.which(_OTHER[name]) else ""
            raise EnvUnavailable(f"{role}: {name} is not on this machine's PATH: install it{other}")
        program = os.path.abspath(program)
        status, stdout, stderr = await _run(program, "info", "--format={{json .}}")
        try:
            info = json.loads(stdout)
            errors = "\n".join(info.get("ServerErrors") or ())
            if not (status or errors):
                return cls(name=name, program=program, **_read_info(info))
        except (ValueError, LookupError, TypeError, AttributeError):
            errors = ""
        reason = last_line(errors or stderr) or "its answer cannot be read"
        raise EnvUnavailable(f"{role}: {name} does not work: {reason}. Make `{name} info` succeed")

    async def image_id(self, image: str, role: str, notify: Callable[[str], None]) -> str:
        """Return the id of `image`, which is pulled if it is missing."""
        query = (self.program, "image", "inspect", "--format={{.Id}}", image)
        status, stdout, stderr = await _run(*query)
        if status and image.startswith("localhost/"):
            raise EnvUnavailable(f"{role}: {self.name} has no image {image}: build or import it")
        if status:
            await self._pull(image, role, notify)
            status, stdout, stderr = await _run(*query)
        if status:
            raise EnvUnavailable(f"{role}: {self.name} cannot use {image}: {last_line(stderr)}")
        return stdout.strip()

    def remove_command(self, container: str) -> list[str]:
        return [self.program, "rm", "--force", "--volumes", container]

    async def remove(self, container: str) -> str:
        """Stop and remove a container. Return why it is still there, or "" if it is gone."""
        status, _, stderr = await _run(*self.remove_command(container))
        is_gone = any(words in stderr.lower() for words in ("no such", "already in progress"))
        return "" if is_gone or not status else last_line(stderr) or f"status {status}"

    async def _pull(self, image: str, role: str, notify: Callable[[str], None]) -> None:
        notify(f"pulling {image}")
        pending, latest, next_notice = "", "", 0.0
        command = [self.program, "pull", image]
        async with await anyio.open_process(
            command, stderr=subprocess.STDOUT, **_client_options()
        ) as pull:
            assert pull.stdout is not None
            try:
                async for text in TextReceiveStream(pull.stdout, errors="replace"):
                    lines, _, pending = (pending + text).rpartition("\n")
                    latest = last_line(lines) or latest
                    if lines.strip() and time.monotonic() >= next_notice:
                        next_notice = time.monotonic() + _PROGRESS_SECONDS
                        notify(f"pulling {image}: {latest}")
            except BaseException:
                pull.kill()
                raise
        if pull.returncode:
            raise EnvUnavailable(
                f"{role}: {self.name} has no image {image}, and cannot pull it: "
                f"{last_line(pending) or latest}"
            )


def last_line(output: str) -> str:
    """Return the line that says why an engine failed."""
    lines = [line.strip() for line in strip_control_codes(output).splitlines()]
    reasons = [line for line in lines if line and not line.startswith(("Run 'docker", "See 'd"))]
    return reasons[-1].removeprefix("Error: ").rstrip(".")[:400] if reasons else ""


def _read_info(info: dict[str, Any]) -> dict[str, Any]:
    if host := info.get("host"):
        # Under cgroups v1, Podman ignores the limits that it cannot set.
        rejected = {"cpu", "memory"} if host["cgroupVersion"] == "v2" else set()
        return {
            "is_podman": True,
            "is_rootless": host["security"]["rootless"],
            "cpu_count": host["cpus"],
            "memory": host["memTotal"],
            "rejected_limits": frozenset(rejected - set(host.get("cgroupControllers") or ())),
        }
    supported = {"cpu": info.get("CpuCfsQuota"), "memory": info.get("MemoryLimit")}
    return {
        "is_podman": False,
        "is_rootless": _is_rootless_docker(info),
        "cpu_count": info["NCPU"],
        "memory": info["MemTotal"],
        "rejected_limits": frozenset(name for name in supported if not supported[name]),
    }


def _is_rootless_docker(info: dict[str, Any]) -> bool:
    if "name=rootless" in (info.get("SecurityOptions") or ()):
        return True
    # Podman 4's socket does not say so, but its storage belongs to the user.
    with suppress(OSError):
        return os.stat(info.get("DockerRootDir", "")).st_uid == os.getuid() != 0
    return False


def _client_options() -> dict[str, Any]:
    """Return the options that shield a client from Ctrl-C and from the orphan killer.

    Rootless Podman starts a process that all the user's containers share, which must survive.
    """
    variables = {**os.environ, RUN_MARK: ""}
    return {"stdin": subprocess.DEVNULL, "cwd": "/", "env": variables, "start_new_session": True}


async def _run(*command: str) -> tuple[int, str, str]:
    with anyio.move_on_after(_COMMAND_SECONDS):
        try:
            done = await anyio.run_process(command, check=False, **_client_options())
        except OSError as error:
            return 1, "", str(error)
        stdout, stderr = (one.decode(errors="replace") for one in (done.stdout, done.stderr))
        log.debug("%s exited with status %d: %s", list(command), done.returncode, stderr.strip())
        return done.returncode, stdout, stderr
    return 1, "", f"it has not answered for {_COMMAND_SECONDS}s"
