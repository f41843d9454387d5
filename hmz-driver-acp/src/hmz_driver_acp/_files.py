"""Finding a CLI's folders, and placing hmz's JavaScript where the CLI can load it."""

import posixpath
from importlib import resources
from urllib.parse import quote

from hmz.plugins import Machine, SessionSetup, place_file


def state_folder(setup: SessionSetup, machine: Machine, variable: str, default: str) -> str:
    """Return the absolute path of the folder that a CLI takes from `variable`.

    A leading `~` is the CLI's own home, which an account can move by setting HOME.
    """
    variables = {**machine.variables, **setup.variables}
    folder = variables.get(variable) or default
    if folder == "~" or folder.startswith("~/"):
        folder = (variables.get("HOME") or machine.home) + folder[1:]
    return posixpath.join(setup.workdir, folder)


async def place_module(machine: Machine, name: str) -> str:
    """Copy one of this package's JavaScript files to `machine`, and return its URL there."""
    source = resources.files("hmz_driver_acp").joinpath(name).read_bytes()
    return f"file://{quote(await place_file(machine, name, source))}"
