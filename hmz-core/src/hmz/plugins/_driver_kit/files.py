"""Giving a CLI a file of the driver's own."""

import hashlib

from hmz.plugins._machines import Machine


async def place_file(machine: Machine, name: str, data: bytes) -> str:
    """Write `data` into the run's folder, at a path unique to its content, and return the path.

    Every agent of the run can read it, so it must hold no secret.
    """
    path = f"{machine.run_folder}/file-{hashlib.sha256(data).hexdigest()[:12]}/{name}"
    await machine.write(path, data)
    return path
