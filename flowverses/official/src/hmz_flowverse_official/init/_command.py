"""The `hmz init` command."""

import os
import shutil
from pathlib import Path

from hmz.flows import InputError
from hmz.plugins import strip_control_codes
from hmz.sdk import Hmz
from hmz_flowverse_official.init._project import Project
from hmz_flowverse_official.init._settings_text import settings_text
from hmz_flowverse_official.init._survey import survey

# They support the most, and their usual models have known prices, which `max_cost` needs.
_PREFERRED_CLIS = ("claude", "codex", "kimi")
_NEXT_STEPS = """\
Next:
  hmz exec -f until{check} "TASK"
  hmz exec -f until{check} -e workspace=worktree "TASK"
  hmz exec -f backlog{check} --detach BACKLOG.md  # one `- [ ] TASK` to a line"""


def init() -> None:
    """Write .hmz/config.toml from this project's files, and show it. Never overwrites."""
    hmz = Hmz()
    file = hmz.project_settings_file
    if os.path.lexists(file):
        raise InputError(f"{file} already exists: edit it, or remove it to start again")
    found = survey(Project(hmz.folder))
    notes, agent = list(found.notes), ""
    # A project's agent would override the user's own choice.
    if not hmz.settings.agent and not (agent := _installed_cli(hmz)):
        notes.append("No agent CLI is on PATH: `hmz doctor` says how to install one.")
    text = settings_text(found, agent, users_agent=hmz.settings.agent)
    _create(file, text)

    next_steps = _NEXT_STEPS.format(check="" if found.check else ' -p check="COMMAND"')
    parts = [f"Wrote {os.path.relpath(file)}:", text.rstrip(), "\n".join(notes), next_steps]
    print(strip_control_codes("\n\n".join(filter(None, parts))))


def _installed_cli(hmz: Hmz) -> str:
    usable = [
        name
        for name, driver in hmz.plugins.drivers.items()
        if driver.program
        and all(map(shutil.which, (driver.program, *(need.program for need in driver.needs))))
    ]
    return next((name for name in (*_PREFERRED_CLIS, *usable) if name in usable), "")


def _create(file: Path, text: str) -> None:
    try:
        file.parent.mkdir(exist_ok=True)
        stream = file.open("x", encoding="utf-8")
        try:
            with stream:
                stream.write(text)
        except OSError:
            file.unlink()
            raise
    except OSError as error:
        raise InputError(f"cannot write {file}: {error}") from None
