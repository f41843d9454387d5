"""Finding Kimi Code on a machine, and diagnosing why it does not start."""

import logging
import posixpath
import re

from hmz.flows.errors import EnvCommandTimeout, HarnessMissing, HarnessNotInstalled
from hmz.plugins import Machine, SessionSetup, suppress_and_log
from hmz_driver_kimi.plugin import NODE

logger = logging.getLogger("hmz.driver.kimi")

_OLDEST_NODE = tuple(map(int, NODE.oldest.split(".")))
_TIMEOUT_SECONDS = 20


async def installed_files(setup: SessionSetup, machine: Machine) -> list[str]:
    """Return Kimi's install folder. The fence only opens Node's, since it starts the relay."""
    program = await _output('readlink -f "$(command -v kimi)"', setup, machine)
    prefix, packages, _ = program.partition("/node_modules/")
    return [prefix + packages if packages else posixpath.dirname(program)] if program else []


async def check_installation(setup: SessionSetup, machine: Machine) -> None:
    """Raise an error if `kimi` or `node` is missing or wrong. Slow: call it after a failure."""
    program = await _output("command -v kimi", setup, machine)
    if not program:
        raise HarnessNotInstalled("kimi is not on that machine's PATH")
    if (await _output("kimi --version", setup, machine)).startswith("kimi, version"):
        raise HarnessNotInstalled(
            f"{program} is kimi-cli, the archived Python program, and hmz drives its successor, "
            "Kimi Code: remove it (`uv tool uninstall kimi-cli`) or put Kimi Code first on PATH"
        )
    found = re.match(r"v(\d+)\.(\d+)\S*", await _output("node --version", setup, machine))
    if found is None or (int(found[1]), int(found[2])) < _OLDEST_NODE:
        raise HarnessMissing(NODE.explain("kimi", found[0] if found else "none"))


async def _output(script: str, setup: SessionSetup, machine: Machine) -> str:
    with suppress_and_log(logger, script, EnvCommandTimeout):
        done = await machine.run(
            ["/bin/sh", "-c", script],
            cwd=setup.workdir,
            variables=setup.variables,
            timeout=_TIMEOUT_SECONDS,
        )
        return done.stdout.decode(errors="replace").strip()
    return ""
