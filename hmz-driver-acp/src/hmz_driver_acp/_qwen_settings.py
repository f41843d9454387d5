"""Reading Qwen Code's settings files."""

import posixpath
from contextlib import suppress

from hmz.flows.errors import EnvFileNotFound, EnvPermissionDenied
from hmz.plugins import Machine, SessionSetup
from hmz_driver_acp._files import state_folder


async def read_settings(setup: SessionSetup, machine: Machine) -> list[bytes]:
    """Return the project's file and then the user's, if they exist. They may have comments."""
    home = state_folder(setup, machine, "QWEN_HOME", "~/.qwen")
    files = []
    for folder in (".qwen", home):
        with suppress(EnvFileNotFound, EnvPermissionDenied):
            files.append(await machine.read(posixpath.join(setup.workdir, folder, "settings.json")))
    return files
