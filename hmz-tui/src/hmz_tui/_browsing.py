"""`/runs` and `/resume`: choosing a recorded run, and watching one."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from hmz.flows import FlowException, InputError
from hmz.sdk import RunSummary
from hmz_tui._scrollback import Scrollback
from hmz_tui._threads import in_background, loop_apart
from hmz_tui._view import RunView
from hmz_tui._widgets.lists import RunBar, RunList, Verb

if TYPE_CHECKING:
    from hmz_tui._app import PromptApp

_MOST_RUNS = 500


class Browser:
    def __init__(self, app: PromptApp) -> None:
        self._app = app
        self._desk = app.desk
        self._history = app.desk.hmz.runs

    async def runs(self, run_id: str) -> None:
        if run_id:
            await self._act("open", self._history.get(run_id))
            return
        index = 0
        while True:
            runs = await _newest(self._history)
            chosen = await self._app.ask(RunList("Runs", runs, "open", index))
            if chosen is None or await self._act(*chosen):
                return
            index = runs.index(chosen[1])

    async def resume(self, run_id: str) -> None:
        if run_id:
            await self._desk.resume(self._history.get(run_id))
            return
        here = str(self._desk.hmz.folder)
        runs = await _newest(
            run
            for run in self._history
            if run.folder == here and run.status not in ("done", "running")
        )
        if not runs:
            raise InputError("There is no unfinished run in this folder: /runs lists them all.")
        if len(runs) == 1:
            await self._desk.resume(runs[0])
        elif chosen := await self._app.ask(RunList("Unfinished runs here", runs, "resume")):
            await self._desk.resume(chosen[1])

    async def _act(self, verb: Verb | None, run: RunSummary) -> bool:
        """Whether it leads back to the prompt's own run."""
        if self._desk.running and self._desk.running.run.id == run.id:
            return True
        if verb == "open":
            verb = await self._look_at(run)
        if verb == "resume":
            await self._desk.resume(self._history.get(run.id))
        return verb == "resume"

    async def _look_at(self, run: RunSummary) -> Verb | None:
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

        def offer() -> Verb | None:
            if run.status == "running":
                # A second request would cut its cleanup short.
                return None if is_stopping else "stop"
            return None if run.status in ("done", "unreadable") else "resume"

        confirm = partial(self._app.is_confirmed, "Press s again to stop this run.")
        with loop_apart(follow()):
            self._app.pane.show(view)
            try:
                while (verb := await self._app.ask(RunBar(run, offer, confirm))) == "stop":
                    self._history.stop(run.id)
                    is_stopping = True
                return verb
            finally:
                self._app.pane.show(self._desk.view)


async def _newest(runs: Iterable[RunSummary]) -> list[RunSummary]:
    return await in_background(lambda: list(islice(runs, _MOST_RUNS)))
