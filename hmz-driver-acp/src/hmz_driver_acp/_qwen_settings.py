"""Reading Qwen Code's settings files."""

import posixpath
import re
from contextlib import suppress

from hmz.flows.errors import EnvFileNotFound, EnvPermissionDenied
from hmz.plugins import Machine, SessionSetup


async def read_settings(setup: SessionSetup, machine: Machine) -> list[bytes]:
    """Return the project's file and then the user's, if they exist. They may have comments."""
    variables = {**machine.variables, **setup.variables}
    home = re.sub(r"^~(?=/)", lambda _: machine.home, variables.get("QWEN_HOME") or "~/.qwen")
    files = []
    for folder in (".qwen", home):
        with suppress(EnvFileNotFound, EnvPermissionDenied):
            files.append(await machine.read(posixpath.join(setup.workdir, folder, "settings.json")))
    return files
