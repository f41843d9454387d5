"""Time one turn with every plugin installed, and with only those that it needs."""

import sys
import tempfile
from pathlib import Path

from compare import MEMBERS, ROOT, Work, hmz_command, install, measure

NEEDED = ("hmz-core", "hmz-env-local", "hmz-driver-claude")
WORK = Work("1 turn, claude", "claude", "rounds", 1)
TRIES = 41

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        commands = {
            name: hmz_command(install(Path(folder, name), sys.executable, *members), WORK)
            for name, members in (("all", MEMBERS), ("needed", [ROOT / one for one in NEEDED]))
        }
        for name, (seconds, megabytes) in measure(WORK, commands, TRIES).items():
            print(f"{WORK.title}, {name} plugins: {seconds:.3f} s, {megabytes:.0f} MB")
