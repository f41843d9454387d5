"""Handling a line of input: a /command, a $flow, an answer, a steering message or a chat."""

from __future__ import annotations

import asyncio
import os
import re
import sys
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from hmz.flows import FlowException, InputError
from hmz.plugins import RUN_MARK, hints, near_match
from hmz.sdk import FlowEntry
from hmz_tui._fields import WHOLE_FORM, FormError
from hmz_tui._project_state import Setup
from hmz_tui._run_browser import RunBrowser
from hmz_tui._setup import FlowRequirements, setup_key
from hmz_tui._threads import in_background
from hmz_tui._view import CHAT
from hmz_tui._watched_run import WatchedRun
from hmz_tui._widgets.composer import Suggestion
from hmz_tui._widgets.form import Form
from hmz_tui._widgets.lists import FlowList

if TYPE_CHECKING:
    from hmz_tui._app import PromptApp

# These must not match a path such as /etc/hosts, or a price such as $5.
_COMMAND = re.compile(r"/([\w-]+)(?:\s+(.*))?", re.DOTALL)
_FLOW = re.compile(r"\$([^\s\d]\S*)\s*(.*)", re.DOTALL)
_EXEC_OPTION = re.compile(r"-[aep]\s+[\w.-]+=|-a\s")
_SEND_AS_TEXT_HINT = "To send it as text, start with a space."
_KEYS = {
    "$NAME task": "Start a flow; anything else goes to the agent",
    "ctrl+j": "New line (or \\ and enter)",
    "↑ ↓ tab": "History; choose and complete a suggestion",
    "page up, down": "Scroll the transcript",
    "ctrl+t": "Monitor: enter shows and steers one session, esc all",
    "esc": "Go back, or interrupt the agent in a chat",
    "ctrl+c twice": "Stop the run, or quit if there is none",
}


class Command(NamedTuple):
    handler: Callable[[str], Awaitable[None]]
    help: str


class Commands:
    def __init__(self, app: PromptApp) -> None:
        self._app = app
        self._controller = app.controller
        self._entries: list[FlowEntry] = []
        browser = RunBrowser(app)
        self._commands = {
            "flow": Command(self._flow, "Choose a flow and set it up"),
            "model": Command(self._model, "Choose the CLI and the model to chat with"),
            "runs": Command(browser.runs, "Browse past runs, and watch live ones"),
            "resume": Command(browser.resume, "Resume an unfinished run"),
            "stop": Command(self._stop, "Stop the run"),
            "afk": Command(self._afk, "Toggle away mode, in which questions get their defaults"),
            "new": Command(self._new, "End this chat; your next message starts a new one"),
            "demo": Command(self._demo, "Watch a scripted agent, with no account"),
            "help": Command(self._help, "List the commands and keys"),
            "exit": Command(self._exit, "Quit, and stop the run or leave it going"),
        }
        self._aliases = {"flows": "flow", "clear": "new", "quit": "exit"}

    def suggest(self, text: str) -> list[Suggestion]:
        if not text:
            pending = self._controller.pending
            return [Suggestion(option) for option in pending.question.options] if pending else []
        if not re.fullmatch(r"[/$]\S*", text):
            return []
        if text[0] == "/":
            names = [name for name in self._commands if name.startswith(text[1:])]
            return [Suggestion(f"/{name}", self._commands[name].help) for name in names]
        descriptions = {
            one.ref if one.shadowed or text[1:2] == "@" else one.name: one.description
            for one in self._entries
            if not one.problem
        }
        names = [name for name in descriptions if text[1:] in name]
        names.sort(key=lambda name: (name != text[1:], not name.startswith(text[1:])))
        return [Suggestion(f"${name}", descriptions[name], is_complete=False) for name in names]

    async def read_flows(self) -> None:
        """Load the list of flows. Only do so on request: it runs the project's flow modules."""
        self._entries = await in_background(lambda: list(self._controller.hmz.flows))

    def is_command(self, text: str) -> bool:
        command = _COMMAND.fullmatch(text)
        return command is not None and command[1] in (*self._commands, *self._aliases)

    def is_urgent(self, text: str) -> bool:
        """Return True for a command that must not wait behind earlier input."""
        return text.strip() in ("/stop", "/exit", "/quit")

    async def handle(self, text: str) -> bool:
        """Act on a line of input. Return False if it was not used, and belongs back in the input.

        Raises:
            FlowException: The line cannot be acted on. The message is for the user.
        """
        controller = self._controller
        if command := _COMMAND.fullmatch("/help" if text == "?" else text):
            await self._find_command(command[1]).handler((command[2] or "").strip())
        elif (flow := _FLOW.fullmatch(text)) and flow[2]:
            if option := _EXEC_OPTION.match(flow[2]):
                raise InputError(
                    f"{option[0][:2]} is an option of `hmz exec`, and would become part of the "
                    f"task. Set agents, params and the budget with /flow {flow[1]}."
                )
            return await controller.start(flow[1], flow[2].strip())
        elif flow:
            await self._set_up(flow[1])
        elif watched := controller.watched:
            return await self._send_to_watched(watched, text.strip())
        elif text.strip() and (chat := controller.stopped_chat):
            return await controller.continue_chat(chat, text.strip())
        elif pending := controller.person.pending:
            if schema := pending.question.output_schema:
                await controller.answer_with_form(pending, schema)
                return False
            if text.strip() or not (controller.running and controller.running.is_idle_chat):
                pending.answer(text.strip())
        elif text.strip() and controller.running:
            await controller.steer(controller.running, text.strip(), self._app.pane.session)
        elif text.strip():
            return await controller.start(CHAT, text.strip())
        return True

    async def _send_to_watched(self, watched: WatchedRun, text: str) -> bool:
        controller, pending = self._controller, watched.pending
        if pending and (schema := pending.question.output_schema) and not text.startswith("{"):
            await controller.answer_with_form(pending, schema)
            return False
        if text and pending:
            await controller.answer(pending, text)
        elif text:
            await controller.steer(watched, text, self._app.pane.session)
        return True

    def _find_command(self, name: str) -> Command:
        if command := self._commands.get(self._aliases.get(name, name)):
            return command
        match = near_match(name, self._commands)
        hint = f"did you mean /{match}?" if match else "see /help."
        raise InputError(f"There is no /{name}: {hint} {_SEND_AS_TEXT_HINT}")

    async def _flow(self, ref: str) -> None:
        if ref:
            await self._set_up(ref.removeprefix("$"))
            return
        await self.read_flows()
        places = list(dict.fromkeys(place.name for place in self._controller.hmz.flows.places()))
        if not places:
            wanted = " or ".join(hints.FIRST_FLOW_DISTRIBUTIONS)
            raise InputError(f"There is no place to look for flows: install {wanted}.")
        entry = None
        while entry := await self._app.ask(FlowList(places, self._entries, entry)):
            if await self._set_up(entry.ref):
                return

    async def _set_up(self, ref: str) -> bool:
        """Show a flow's setup form and save the answers. Return False if it was cancelled."""
        self._controller.reload_settings()
        controller, hmz = self._controller, self._controller.hmz
        requirements = await in_background(partial(FlowRequirements, hmz, ref))
        saved, flow = controller.saved_setup(requirements), requirements.flow

        def use(values: Mapping[str, str]) -> tuple[str, Setup]:
            return ref, requirements.read(saved, values)

        def copy(values: Mapping[str, str]) -> tuple[str, Setup]:
            try:
                path = hmz.flows.copy(ref)
            except FlowException as error:
                raise FormError({WHOLE_FORM: str(error)}) from None
            self._app.note(f"· Copied to {path.relative_to(hmz.folder)}, where you can edit it.")
            name = f"{path.stem}:{flow.name}" if ref.endswith(f":{flow.name}") else path.stem
            # Keep the copy even if the form is incomplete.
            with suppress(FormError):
                return name, requirements.read(saved, values)
            return name, saved

        actions = {"Use it": use} | ({} if requirements.is_in_project else {"Copy here": copy})
        form = Form(flow.title, flow.description, requirements.fields(saved), actions)
        if (chosen := await self._app.ask(form)) is None:
            return False
        controller.state.save_setup(setup_key(hmz, chosen[0]), chosen[1])
        if flow.name == CHAT:
            controller.chat_agent = None
            self._app.note(f"· New chats are with {', '.join(chosen[1].agents.values())}.")
        self._app.composer.editor.put(f"${chosen[0]} ")
        self._app.flash("Now type the task.")
        return True

    async def _model(self, _: str) -> None:
        await self._set_up(CHAT)

    async def _stop(self, _: str) -> None:
        await self._controller.stop()

    async def _afk(self, _: str) -> None:
        person = self._controller.person
        if person.away:
            person.away = False
            self._app.note("· You are back: flows may ask you again.")
        else:
            self._app.note("· You are away: questions get their defaults. /afk again to come back.")
            person.go_away()

    async def _new(self, _: str) -> None:
        await self._controller.end_chat()

    async def _demo(self, _: str) -> None:
        self._app.scrollback.gap()
        demo = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "hmz", "demo"),
            env={**os.environ, RUN_MARK: ""},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        try:
            while demo.stdout and (line := await demo.stdout.readline()):
                self._app.scrollback.write(line.decode(errors="replace").rstrip())
        except asyncio.CancelledError:
            with suppress(ProcessLookupError):
                demo.terminate()
            raise
        finally:
            await demo.communicate()
        if demo.returncode == 0:
            self._app.note("\n· To run a flow from this prompt, type: $until Make the tests pass.")

    async def _help(self, _: str) -> None:
        scrollback = self._app.scrollback
        commands = {f"/{name}": command.help for name, command in self._commands.items()}
        for table in (commands, _KEYS):
            scrollback.gap()
            scrollback.write("\n".join(f"  {name:16}{text}" for name, text in table.items()))

    async def _exit(self, _: str) -> None:
        await self._app.offer_to_leave()
