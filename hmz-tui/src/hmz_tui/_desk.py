"""Starting, resuming, steering and stopping the prompt's one run."""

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
from hmz.sdk import Hmz, Run, RunSummary, read_budget
from hmz.sdk.display import spent_of
from hmz_tui._agents import found, what_to_install
from hmz_tui._fields import Unfit, model_fields, read_model
from hmz_tui._memory import Memory, Setup
from hmz_tui._running import Asked, PromptPerson, Running
from hmz_tui._setup import (
    Declaration,
    budget_fields,
    budget_of,
    limits_as_text,
    memory_key,
    read_limits,
)
from hmz_tui._threads import in_background
from hmz_tui._view import CHAT, RunView
from hmz_tui._widgets.form import Form

if TYPE_CHECKING:
    from hmz_tui._app import PromptApp

_UNWINDING_SECONDS = 15
_LOOK_SECONDS = 0.02


class Desk:
    """What cannot be done raises a `FlowException`, whose message is for the person."""

    def __init__(self, app: PromptApp, hmz: Hmz, agent: str | None) -> None:
        self.hmz = hmz
        self.person = PromptPerson()
        self.view = RunView(app.scrollback)
        self.memory = Memory(hmz.folders.state, hmz.folder, app.warn)
        self.chat_agent = agent
        """What `-a` gave, until the person chooses another for the chat."""
        self._app = app
        self._agent = agent
        self._last: Running | None = None
        self._has_waited = False
        self._settings_read = _contents(hmz.settings_file)

    @property
    def running(self) -> Running | None:
        return self._last if self._last and not self._last.ended.done() else None

    @property
    def stopped_chat(self) -> Running | None:
        """The chat that the next message carries on."""
        last = self._last
        is_open = last and last.can_go_on and last.run.status in (None, "stopped")
        return last if is_open and not self.person.away else None

    def reread_settings(self) -> None:
        """Many errors say what to add to the settings, which must not take a restart."""
        if (contents := _contents(self.hmz.settings_file)) != self._settings_read:
            hmz = Hmz(self.hmz.folder)
            _ = hmz.settings
            self.hmz, self._settings_read = hmz, contents

    def partner(self) -> str | None:
        """The agent that a new chat would have."""
        kept = self.memory.setup(memory_key(self.hmz, CHAT)).agents.values()
        choices = [self.chat_agent, *kept, self.hmz.settings.agent, *found(self.hmz)]
        return next(filter(None, choices), None)

    def setup_of(self, declaration: Declaration) -> Setup:
        kept = self.memory.setup(declaration.key)
        if declaration.flow.name != CHAT:
            return declaration.fitted(kept, self._agent)
        if self.chat_agent:
            kept.agents.clear()
        return declaration.fitted(kept, self.partner())

    async def start(self, ref: str, task: str) -> bool:
        """False if the person thought better of it."""
        self._check_free()
        self.reread_settings()
        if ref == CHAT and self.partner() is None:
            raise InputError(what_to_install(self.hmz))
        declaration = await in_background(partial(Declaration, self.hmz, ref))
        setup: Setup | None = (known := self.setup_of(declaration))
        if problems := declaration.problems(known):
            fields = declaration.fields(known, problems)
            wrong = {key: text for key, text in problems.items() if known.has(key)}
            actions = {"Start": partial(declaration.read, known)}
            about = "needs these first, and will remember them"
            # An unset role already shows a CLI that fits.
            unset = (key for key in problems if not key.startswith("agent."))
            first = next(iter(wrong or unset), None)
            form = Form(declaration.flow.title, about, fields, actions, wrong, start_at=first)
            setup = await self._app.ask(form)
        if setup is None:
            return False
        self.memory.keep_setup(declaration.key, setup)
        budget = budget_of(setup.budget, self.hmz.settings.default_budget)
        await self.end_chat()
        make = partial(self.hmz.run, ref, task, setup.agents, setup.envs, setup.params, budget)
        self._begin(make, self.hmz.folder, RunView(self._app.scrollback))
        return True

    async def resume(self, run: RunSummary) -> None:
        self._check_free()
        self.reread_settings()
        if run.status in ("done", "running", "unreadable"):
            raise InputError(run.error or f"Run {run.id} is {run.status}: /runs shows it.")
        limits = await self._larger_limits(run)
        if limits is None:
            return
        await self.end_chat()
        params = [f"budget.{name}={text}" for name, text in limits.items()]
        make = partial(self.hmz.resume, run.id, params=params)
        if self.view.started and self.view.started.run == run.id:
            self._begin(make, run.folder, self.view)
        else:
            past = self.hmz.runs.events(run.id)
            self._begin(make, run.folder, RunView(self._app.scrollback), past)

    async def go_on(self, chat: Running, text: str) -> bool:
        """Resume a stopped chat with `text` as its next message. Whether that was sent."""
        await asyncio.wrap_future(chat.ended)
        try:
            await self.resume(self.hmz.runs.get(chat.run.id))
        except InputError:
            chat.can_go_on = False
            raise
        while running := self.running:
            if running.is_idle_chat and (asked := self.person.asked):
                asked.answer(text)
                return True
            await asyncio.sleep(_LOOK_SECONDS)
        return False

    async def steer(self, running: Running, text: str, session: int | None) -> None:
        working = running.view.working()
        if session is None and len(working) > 1:
            raise InputError(f"{len(working)} sessions are at work: choose one with ctrl+t.")
        session = session or next(iter(working), None)
        if session not in working:
            raise InputError("There is no turn to steer just now.")
        await running.steer(session, text)

    async def fill_in(self, asked: Asked, schema: type[BaseModel]) -> None:
        actions = {"Answer": partial(read_model, schema)}
        form = Form(
            schema.__name__, f"for {asked.question.role}", model_fields(schema, {}), actions
        )
        withdrawn = asyncio.wrap_future(asked.reply)
        withdrawn.add_done_callback(lambda _: form.close(None))
        if (answer := await self._app.ask(form)) is not None:
            asked.answer(answer)

    def stop(self) -> None:
        if self.running is None:
            raise InputError("No run is going.")
        self.running.stop()

    async def end_chat(self) -> None:
        """Let a chat that is waiting finish, to make room for another run."""
        self._check_free()
        if (running := self.running) and (asked := self.person.asked):
            asked.answer("")
            await asyncio.wrap_future(running.ended)
        if self._last:
            self._last.can_go_on = False

    async def unwind(self) -> None:
        """Stop the run, and give it a while to end."""
        self._has_waited = True
        if running := self.running:
            running.stop()
            await asyncio.wait([asyncio.wrap_future(running.ended)], timeout=_UNWINDING_SECONDS)

    def wind_up(self) -> bool:
        """As `unwind`, for when the screen has gone without it. Whether the run has ended."""
        if (running := self.running) and not self._has_waited:
            running.stop()
            concurrent.futures.wait([running.ended], _UNWINDING_SECONDS)
        return self.running is None

    def farewell(self) -> str:
        """What stays in the terminal of the last run."""
        if self._last is None or self.view.started is None or self._last.run.status == "refused":
            return ""
        run = self._last.run
        ending = f"{self.view.started.name} {run.status or 'cut off'}"
        can_go_on = self.view.is_resumable and run.status not in ("done", "spent")
        onward = (
            f"To resume: hmz resume {run.id}"
            if can_go_on
            else f"To read it: hmz runs show {run.id}"
        )
        return f"{ending} · {self.view.spend()}\n{onward}"

    def _begin(
        self,
        make: Callable[..., Run],
        folder: str | Path,
        view: RunView,
        past: Iterable[events.Event] = (),
    ) -> None:
        # A flow's own relative paths must mean its project. The run reports a missing folder.
        with suppress(OSError):
            os.chdir(folder)
        self._last, self.view = Running(make, view, self.person, past), view
        self._app.pane.show(view)

    def _check_free(self) -> None:
        if self.running and not self.running.is_idle_chat:
            raise InputError("A run is going: /stop it first, or wait for it.")

    async def _larger_limits(self, run: RunSummary) -> Mapping[str, str] | None:
        """None if the person backed out, and empty if the run has room left."""
        started = await in_background(partial(_last_start, self.hmz, run.id))
        if started is None or not (run.status == "spent" or _is_used_up(run, started.budget)):
            return {}

        def read(values: Mapping[str, str]) -> Mapping[str, str]:
            given = read_limits(values)
            budget = read_budget(given)
            if spent := [name for name in given if budget.limit(name) <= run.usage[name]]:
                raise Unfit({f"budget.{name}": "this much is spent already" for name in spent})
            return dict.fromkeys(limits_as_text(started.budget), "inf") | given

        fields = budget_fields(limits_as_text(started.budget), self.hmz.settings.default_budget)
        about = f"has spent {spent_of(run.usage, started.budget)}"
        return await self._app.ask(Form(run.name, about, fields, {"Resume": read}))


def _last_start(hmz: Hmz, run: str) -> events.RunStarted | None:
    starts = [one for one in hmz.runs.events(run) if isinstance(one, events.RunStarted)]
    return starts[-1] if starts else None


def _is_used_up(run: RunSummary, budget: Mapping[str, Any]) -> bool:
    """A run may have been stopped, or have crashed, in the turn that overran its budget."""
    return any(used >= budget[name] for name, used in run.usage.items() if name in budget)


def _contents(file: Path) -> bytes | None:
    with suppress(OSError):
        return file.read_bytes()
    return None
