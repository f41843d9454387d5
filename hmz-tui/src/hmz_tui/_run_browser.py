"""`/runs` and `/resume`: choosing a recorded run, and viewing it."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from hmz.flows import FlowException, InputError
from hmz.sdk import RunSummary
from hmz_tui._scrollback import Scrollback
from hmz_tui._threads import background_loop, in_background
from hmz_tui._view import RunView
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
            return True
        if action == "open":
            action = await self._view_run(run)
        if action == "resume":
            await self._controller.resume(self._history.get(run.id))
        return action == "resume"

    async def _view_run(self, run: RunSummary) -> RunAction | None:
        """Show a recorded run until the user leaves it, and return the action that they chose."""
        view, is_stopping = RunView(Scrollback()), False

        async def follow() -> None:
            nonlocal run
            try:
                async for event in self._history.follow(run.id):
                    view.add(event)
                run = self._history.get(run.id)
                if run.status == "stopped":
                    view.scrollback.write(f"  {run.error}", "dim")
                elif run.error:
                    view.scrollback.write(f"! {run.error}", "red")
            except (FlowException, OSError) as error:
                view.scrollback.write(f"! {error}", "red")
            view.end()

        def available_action() -> RunAction | None:
            if run.status == "running":
                # A second stop request would kill the run during its cleanup.
                return None if is_stopping else "stop"
            return None if run.status in ("done", "unreadable") else "resume"

        confirm = partial(self._app.is_confirmed, "Press s again to stop this run.")
        with background_loop(follow()):
            self._app.pane.show(view)
            try:
                while (
                    action := await self._app.ask(RunBar(run, available_action, confirm))
                ) == "stop":
                    self._history.stop(run.id)
                    is_stopping = True
                return action
            finally:
                self._app.pane.show(self._controller.view)


async def _newest(runs: Iterable[RunSummary]) -> list[RunSummary]:
    return await in_background(lambda: list(islice(runs, _MAX_RUNS)))
