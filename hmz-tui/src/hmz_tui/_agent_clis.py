"""Finding the agent CLIs on this machine."""

import shutil

from hmz.plugins import DriverSpec, hints
from hmz.sdk import Hmz


def drivers(hmz: Hmz) -> list[DriverSpec]:
    """Return the installed drivers: well-known CLIs first, and those that need no program last."""
    known = list(hints.DRIVER_DISTRIBUTIONS)
    return sorted(
        hmz.plugins.drivers.values(),
        key=lambda one: (not one.program, [*known, one.name].index(one.name), one.name),
    )


def clis_on_path(hmz: Hmz) -> list[str]:
    return [one.name for one in drivers(hmz) if one.program and shutil.which(one.program)]


def install_advice(hmz: Hmz) -> str:
    """Return the message for a machine that has no agent CLI."""
    installable = [one for one in drivers(hmz) if one.install and not one.unverified]
    lines = [f"  {one.name:10}{one.install}" for one in installable] or [
        f"  {name:10}the CLI, and {distribution}"
        for name, distribution in hints.DRIVER_DISTRIBUTIONS.items()
        if distribution != hints.FAKES_DISTRIBUTION
    ]
    demo = "Or type /demo to watch a scripted agent. It needs no account."
    return "\n".join(["No agent CLI was found on PATH. Install one:", "", *lines, "", demo])
