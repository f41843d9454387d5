"""How a plugin tells the user of work that outlives the run, such as a worktree with changes."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from hmz.plugins._services import Services

_PIN_PREFIX = "kept work "


@dataclass(frozen=True, kw_only=True)
class KeptWork:
    """One entry of `run_ended.artifacts["work"]`."""

    folder: str
    host: str = ""
    """`KIND@WHERE` if the folder is on another machine."""
    branch: str = ""
    """The branch or ref that holds the work. Empty if there is nothing to merge."""
    label: str = ""
    """The default is the label of the flow call that worked there."""
    diffstat: str = ""
    """Such as `2 files, +10 -3`."""
    note: str = ""
    """Anything else that the user should know."""


def keep_work(services: Services, work: KeptWork) -> None:
    """List `work` in the run's summary, report and artifacts, replacing any for its folder.

    The entry stays when the run is resumed. hmz recommends merging it only if it passed.
    """
    services.pins[f"{_PIN_PREFIX}{work.host}:{work.folder}"] = json.dumps(asdict(work))


def forget_work(services: Services, folder: str, host: str = "") -> None:
    """Undo `keep_work`, if it was called for this folder."""
    services.pins.pop(f"{_PIN_PREFIX}{host}:{folder}", None)


def kept_work(pins: Mapping[str, str]) -> list[KeptWork]:
    """Return the work that a run with these pins has kept, oldest first."""
    names = [name for name in pins if name.startswith(_PIN_PREFIX)]
    return [KeptWork(**json.loads(pins[name])) for name in names]
