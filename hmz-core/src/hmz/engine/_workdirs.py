"""Which flow call is responsible for each derived workdir, and whether that call passed.

A call passes if it returns anything but False. The work in a folder has passed unless the last
call that was handed it did not, or the call that derived it, or a call above either.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, MutableMapping
from pathlib import PurePosixPath
from typing import NamedTuple

_PIN_PREFIX = "workdir "


class Outcome(NamedTuple):
    label: str = ""
    unpassed_call: str = ""
    """The key of a call that has not passed, or not yet."""


class WorkdirOutcomes:
    """A run's outcomes by workdir. They are pins, because a resumed run may not repeat a call."""

    def __init__(self, pins: MutableMapping[str, str]) -> None:
        self._pins = pins
        self._outcomes = {
            name.removeprefix(_PIN_PREFIX): Outcome(*json.loads(value))
            for name, value in pins.items()
            if name.startswith(_PIN_PREFIX)
        }

    def get(self, workdir: str) -> Outcome:
        return self._outcomes.get(workdir, Outcome())

    def set(self, workdir: str, label: str, unpassed_call: str) -> None:
        self._outcomes[workdir] = Outcome(label or self.get(workdir).label, unpassed_call)
        self._pins[_PIN_PREFIX + workdir] = json.dumps(self._outcomes[workdir])

    def enclosing(self, workdir: str) -> str | None:
        """Return the innermost derived workdir that is or contains `workdir`."""
        if not self._outcomes:
            return None
        folders = (workdir, *map(str, PurePosixPath(workdir).parents))
        return next((folder for folder in folders if folder in self._outcomes), None)

    def within(self, folder: str) -> Outcome:
        """Return the outcome of the outermost derived workdir in `folder`."""
        inside = (one for one in self._outcomes if PurePosixPath(one).is_relative_to(folder))
        return self.get(min(inside, key=len, default=folder))


class CallWorkdirs:
    """The derived workdirs that one call, and the calls below it, have worked in."""

    def __init__(
        self, outcomes: WorkdirOutcomes, key: str, label: str, parent: CallWorkdirs | None
    ) -> None:
        self._outcomes = outcomes
        self._key = key
        self._label: str = label or (parent._label if parent else "")
        self._parent = parent
        self._given: set[str] = set()
        self._used: set[str] = set()

    def add_given(self, workdirs: Iterable[str]) -> None:
        self._given = set(filter(None, map(self._outcomes.enclosing, workdirs)))
        # A caller that was itself given the folder is responsible for it: it may try again.
        for workdir in self._given - self._parent._given if self._parent else ():
            self._used.add(workdir)
            self._outcomes.set(workdir, self._label, self._key)

    def add_derived(self, workdir: str) -> None:
        self._used.add(workdir)
        label, unpassed_call = self._outcomes.get(workdir)
        self._outcomes.set(workdir, label or self._label, unpassed_call or self._key)

    def end(self, *, passed: bool) -> None:
        for workdir in self._used:
            if self._outcomes.get(workdir).unpassed_call in ("", self._key):
                self._outcomes.set(workdir, "", "" if passed else self._key)
        if self._parent is not None:
            self._parent._used |= self._used
