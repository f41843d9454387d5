"""`/runs` and `/resume`: choosing a recorded run, and viewing it."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from typing import TYPE_CHECKING

from hmz.flows import InputError
from hmz.sdk import RunSummary
from hmz_tui._threads import in_background
from hmz_tui._widgets.lists import RunAction, RunBar, RunList

if TYPE_CHECKING:
    from hmz_tui._app import PromptApp

_MAX_RUNS = 500


class RunBrowser:
    def __init__(self, app: PromptApp) -> None:
        self._app = app
        self._controller = app.controller
        self._history = app.controller.hmz.runs

    async def runs(self, run_id: str) -> None:
        if run_id:
            await self._apply("open", self._history.get(run_id))
            return
        index = 0
        while True:
            runs = await _newest(self._history)
            chosen = await self._app.ask(RunList("Runs", runs, "open", index))
            if chosen is None or await self._apply(*chosen):
                return
            index = runs.index(chosen[1])

    async def resume(self, run_id: str) -> None:
        if not run_id and (watched := self._controller.watched):
            run_id = watched.summary.id
        if run_id:
            await self._controller.resume(self._history.get(run_id))
            return
        here = str(self._controller.hmz.folder)
        runs = await _newest(
            run
            for run in self._history
            if run.folder == here and run.status not in ("done", "running")
        )
        if not runs:
            raise InputError("There is no unfinished run in this folder: /runs lists them all.")
        if len(runs) == 1:
            await self._controller.resume(runs[0])
        elif chosen := await self._app.ask(RunList("Unfinished runs here", runs, "resume")):
            await self._controller.resume(chosen[1])

    async def _apply(self, action: RunAction | None, run: RunSummary) -> bool:
        """Open or resume `run`. Return True if the list should close and show the current run."""
        if self._controller.running and self._controller.running.run.id == run.id:
            self._controller.stop_watching()
            return True
        run = self._history.get(run.id)
        if action == "open" and run.status == "running":
            self._controller.watch(run)
            return True
        if action == "open":
            action = await self._view_ended(run)
        if action == "resume":
            await self._controller.resume(self._history.get(run.id))
        return action == "resume"

    async def _view_ended(self, run: RunSummary) -> RunAction | None:
        """Show a run until the user leaves it, and return the action that they chose."""
        self._controller.watch(run)
        try:
            return await self._app.ask(RunBar(run))
        finally:
            self._controller.stop_watching()


async def _newest(runs: Iterable[RunSummary]) -> list[RunSummary]:
    return await in_background(lambda: list(islice(runs, _MAX_RUNS)))
