"""Starting, resuming, steering and stopping the prompt's run. There is one at a time."""

from __future__ import annotations

import asyncio
import concurrent.futures
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from hmz.flows import InputError
from hmz.plugins import events
from hmz.sdk import Hmz, Run, RunSummary
from hmz.sdk.display import dollars
from hmz_tui._agent_clis import clis_on_path, install_advice
from hmz_tui._fields import model_fields, read_model
from hmz_tui._larger_limits import larger_limits_form
from hmz_tui._project_state import ProjectState, Setup
from hmz_tui._run_thread import PendingQuestion, PromptPerson, RunThread
from hmz_tui._setup import (
    FlowRequirements,
    build_budget,
    setup_key,
)
from hmz_tui._threads import in_background
from hmz_tui._view import CHAT, RunView
from hmz_tui._watched_run import WatchedQuestion, WatchedRun
from hmz_tui._widgets.form import Form

if TYPE_CHECKING:
    from hmz_tui._app import PromptApp

_STOP_TIMEOUT_SECONDS = 15
_POLL_SECONDS = 0.02


class RunController:
    """Controls the current run. Methods raise `FlowException` with a message for the user."""

    def __init__(self, app: PromptApp, hmz: Hmz, agent: str | None) -> None:
        self.hmz = hmz
        self.person = PromptPerson()
        self.view = RunView(app.scrollback)
        self.state = ProjectState(hmz.folders.state, hmz.folder, app.warn)
        self.chat_agent = agent
        """The agent from `-a`, until the user chooses another one for the chat."""
        self.watched: WatchedRun | None = None
        """Another run that is on the screen instead of the prompt's own. Input goes to it."""
        self._app = app
        self._agent = agent
        self._last_run: RunThread | None = None
        self._has_waited = False
        self._settings_bytes = _settings_contents(hmz)

    @property
    def running(self) -> RunThread | None:
        return self._last_run if self._last_run and not self._last_run.ended.done() else None

    @property
    def pending(self) -> PendingQuestion | None:
        """The question that the next input would answer."""
        return self.watched.pending if self.watched else self.person.pending

    @property
    def stopped_chat(self) -> RunThread | None:
        """The interrupted chat that the next message would resume, if any."""
        last = self._last_run
        is_open = last and last.can_continue and last.run.status in (None, "stopped")
        return last if is_open and not self.person.away else None

    def reload_settings(self) -> None:
        """Reload the settings if a file changed, so that fixing them needs no restart."""
        if (contents := _settings_contents(self.hmz)) != self._settings_bytes:
            hmz = Hmz(self.hmz.folder)
            _ = hmz.settings
            self.hmz, self._settings_bytes = hmz, contents

    def default_chat_agent(self) -> str | None:
        """Return the agent that a new chat would use, or None if there is none."""
        saved = self.state.setup(setup_key(self.hmz, CHAT)).agents.values()
        choices = [self.chat_agent, *saved, self.hmz.settings.agent, *clis_on_path(self.hmz)]
        return next(filter(None, choices), None)

    def saved_setup(self, requirements: FlowRequirements) -> Setup:
        saved = self.state.setup(requirements.key)
        if requirements.flow.name != CHAT:
            return requirements.adapt(saved, self._agent)
        if self.chat_agent:
            saved.agents.clear()
        return requirements.adapt(saved, self.default_chat_agent())

    async def start(self, ref: str, task: str) -> bool:
        """Start a flow, first asking for any setup it lacks. Return False if that is cancelled."""
        self._require_idle()
        self.reload_settings()
        if ref == CHAT and self.default_chat_agent() is None:
            raise InputError(install_advice(self.hmz))
        requirements = await in_background(partial(FlowRequirements, self.hmz, ref))
        setup: Setup | None = (saved := self.saved_setup(requirements))
        if problems := requirements.problems(saved):
            fields = requirements.fields(saved, problems)
            wrong = {key: text for key, text in problems.items() if saved.has(key)}
            actions = {"Start": partial(requirements.read, saved)}
            about = "needs these settings, which will be remembered"
            # Do not start at an unset role: its field already shows a suitable CLI.
            unset = (key for key in problems if not key.startswith("agent."))
            first = next(iter(wrong or unset), None)
            form = Form(requirements.flow.title, about, fields, actions, wrong, start_at=first)
            setup = await self._app.ask(form)
        if setup is None:
            return False
        self.state.save_setup(requirements.key, setup)
        budget = build_budget(setup.budget, self.hmz.settings.default_budget)
        await self.end_chat()
        make_run = partial(self.hmz.run, ref, task, setup.agents, setup.envs, setup.params, budget)
        self._launch(make_run, self.hmz.folder, RunView(self.view.scrollback))
        return True

    async def resume(self, run: RunSummary) -> None:
        self._require_idle()
        self.reload_settings()
        if run.status in ("done", "running", "unreadable"):
            raise InputError(run.error or f"Run {run.id} is {run.status}: /runs shows it.")
        limits = await self._ask_for_larger_limits(run)
        if limits is None:
            return
        await self.end_chat()
        make_run = partial(self.hmz.resume, run.id, **limits)
        if self.view.started and self.view.started.run == run.id:
            self._launch(make_run, run.folder, self.view)
        else:
            past_events = self.hmz.runs.events(run.id)
            self._launch(make_run, run.folder, RunView(self.view.scrollback), past_events)

    async def continue_chat(self, chat: RunThread, text: str) -> bool:
        """Resume a stopped chat with `text` as its next message. Return True if it was sent."""
        await asyncio.wrap_future(chat.ended)
        try:
            await self.resume(self.hmz.runs.get(chat.run.id))
        except InputError:
            chat.can_continue = False
            raise
        while running := self.running:
            if running.is_idle_chat and (pending := self.person.pending):
                pending.answer(text)
                return True
            await asyncio.sleep(_POLL_SECONDS)
        return False

    def watch(self, run: RunSummary) -> None:
        self.stop_watching()
        self.watched = WatchedRun(self.hmz, run)
        self._show(self.watched.view)

    def stop_watching(self) -> None:
        if self.watched:
            self.watched.close()
            self.watched = None
            self._show(self.view)

    async def answer(self, pending: PendingQuestion, answer: str | BaseModel) -> None:
        if self.watched and isinstance(pending, WatchedQuestion):
            await self.watched.answer(pending, answer)
        else:
            pending.answer(answer)

    async def steer(self, running: RunThread | WatchedRun, text: str, session: int | None) -> None:
        working = running.view.working()
        if session is None and len(working) > 1:
            raise InputError(f"{len(working)} sessions are working: choose one with ctrl+t.")
        session = session or next(iter(working), None)
        if session not in working:
            raise InputError("No turn is running, so there is nothing to steer.")
        await running.steer(session, text)

    async def answer_with_form(self, pending: PendingQuestion, schema: type[BaseModel]) -> None:
        """Answer a question through a form, which closes if the run withdraws the question."""

        def read(texts: Mapping[str, str]) -> BaseModel:
            pending.draft = texts
            return read_model(schema, texts)

        fields = model_fields(schema, pending.draft)
        form = Form(schema.__name__, f"for {pending.question.role}", fields, {"Answer": read})
        withdrawn = asyncio.wrap_future(pending.reply)
        withdrawn.add_done_callback(lambda _: form.close(None))
        if (answer := await self._app.ask(form)) is not None:
            await self.answer(pending, answer)

    async def stop(self) -> None:
        if self.watched:
            await self.watched.stop()
        elif self.running:
            self.running.stop()
        else:
            raise InputError("No run is running.")

    async def end_chat(self) -> None:
        """End an idle chat, so that another run can start."""
        self._require_idle()
        if (running := self.running) and (pending := self.person.pending):
            pending.answer("")
            await asyncio.wrap_future(running.ended)
        if self._last_run:
            self._last_run.can_continue = False

    async def stop_and_wait(self) -> None:
        """Stop the run, and wait for it to end or for the stop timeout."""
        self._has_waited = True
        if running := self.running:
            running.stop()
            await asyncio.wait([asyncio.wrap_future(running.ended)], timeout=_STOP_TIMEOUT_SECONDS)

    def shut_down(self) -> bool:
        """Block as `stop_and_wait` does, unless that was called. Return True if the run ended."""
        if (running := self.running) and not self._has_waited:
            running.stop()
            concurrent.futures.wait([running.ended], _STOP_TIMEOUT_SECONDS)
        return self.running is None

    def exit_summary(self) -> str:
        """Return the summary of the last run, to print after the app has closed."""
        if self._last_run is None and (watched := self.watched) and watched.is_running:
            return detached_message(watched.summary.id)
        if (
            self._last_run is None
            or self.view.started is None
            or self._last_run.run.status == "refused"
        ):
            return ""
        run = self._last_run.run
        ending = f"{self.view.started.name} {run.status or 'did not stop in time'}"
        can_continue = self.view.is_resumable and run.status not in ("done", "spent")
        next_step = (
            f"To resume: hmz resume {run.id}"
            if can_continue
            else f"To read it: hmz runs show {run.id}"
        )
        return f"{ending} · {self.view.spend()}\n{next_step}"

    def _launch(
        self,
        make_run: Callable[..., Run],
        folder: str | Path,
        view: RunView,
        past_events: Iterable[events.Event] = (),
    ) -> None:
        self.stop_watching()
        # Keep the flow's relative paths valid. If the folder is gone, the run reports that.
        with suppress(OSError):
            os.chdir(folder)
        self._last_run, self.view = RunThread(make_run, view, self.person, past_events), view
        self._show(view)

    def _show(self, view: RunView) -> None:
        self._app.scrollback = view.scrollback
        self._app.pane.show(view)

    def _require_idle(self) -> None:
        if self.running and not self.running.is_idle_chat:
            raise InputError("A run is still running: /stop it first, or wait for it.")

    async def _ask_for_larger_limits(self, run: RunSummary) -> Mapping[str, Any] | None:
        """Return the arguments that give `resume` something to spend, or None if cancelled."""
        started = await in_background(partial(_last_start, self.hmz, run.id))
        form = started and larger_limits_form(run, started, self.hmz.settings.default_budget)
        return await self._app.ask(form) if form else {}


def detached_message(run: str, ceiling: float | None = None) -> str:
    until = "" if ceiling is None else f", with a ceiling of {dollars(ceiling)}"
    return f"The run goes on{until}.\nTo come back to it: hmz attach {run}"


def _last_start(hmz: Hmz, run: str) -> events.RunStarted | None:
    starts = [one for one in hmz.runs.events(run) if isinstance(one, events.RunStarted)]
    return starts[-1] if starts else None


def _settings_contents(hmz: Hmz) -> list[bytes | None]:
    files = (hmz.settings_file, Hmz(hmz.folder).project_settings_file)
    return [_read_if_present(file) for file in files]


def _read_if_present(file: Path) -> bytes | None:
    with suppress(OSError):
        return file.read_bytes() if file.is_file() else None
    return None
