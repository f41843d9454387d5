"""Scripted agents and environments for tests. An entry point supplies this module."""

import importlib.metadata
import sys
from typing import TYPE_CHECKING

from hmz.plugins import hints

if TYPE_CHECKING:
    from hmz_driver_fake.fakes import *  # noqa: F403
else:
    try:
        sys.modules[__name__] = importlib.metadata.entry_points(group="hmz.sdk")["fakes"].load()
    except KeyError:
        raise ImportError(
            f"{__name__} is not installed: install {hints.FAKES_DISTRIBUTION}"
        ) from None
