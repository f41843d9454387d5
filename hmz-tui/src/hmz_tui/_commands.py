"""What a line that was typed means: a command, a flow, an answer, a steer or a chat."""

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
from hmz_tui._browsing import Browser
from hmz_tui._fields import WHOLE_FORM, Unfit
from hmz_tui._memory import Setup
from hmz_tui._setup import Declaration, memory_key
from hmz_tui._threads import in_background
from hmz_tui._view import CHAT
from hmz_tui._widgets.composer import Suggestion
from hmz_tui._widgets.form import Form
from hmz_tui._widgets.lists import FlowList

if TYPE_CHECKING:
    from hmz_tui._app import PromptApp

# Neither a path nor a price is meant for the prompt.
_COMMAND = re.compile(r"/([\w-]+)(?:\s+(.*))?", re.DOTALL)
_FLOW = re.compile(r"\$([^\s\d]\S*)\s*(.*)", re.DOTALL)
_EXEC_OPTION = re.compile(r"-[aep]\s+[\w.-]+=|-a\s")
_AS_TEXT = "To send it as text, start with a space."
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
    perform: Callable[[str], Awaitable[None]]
    help: str


class Commands:
    def __init__(self, app: PromptApp) -> None:
        self._app = app
        self._desk = app.desk
        self._entries: list[FlowEntry] = []
        browser = Browser(app)
        self._table = {
            "flow": Command(self._flow, "Choose a flow and set it up"),
            "model": Command(self._model, "Choose the CLI and the model to chat with"),
            "runs": Command(browser.runs, "Browse past runs, and watch live ones"),
            "resume": Command(browser.resume, "Pick up an unfinished run"),
            "stop": Command(self._stop, "Stop the run"),
            "afk": Command(self._afk, "Go away, so that nothing waits for you, or come back"),
            "new": Command(self._new, "End this chat, so that the next starts afresh"),
            "demo": Command(self._demo, "Watch a scripted agent, with no account"),
            "help": Command(self._help, "List the commands and keys"),
            "exit": Command(self._exit, "Stop the run and quit"),
        }
        self._aliases = {"flows": "flow", "clear": "new", "quit": "exit"}

    def suggest(self, text: str) -> list[Suggestion]:
        if not text:
            asked = self._desk.person.asked
            return [Suggestion(option) for option in asked.question.options] if asked else []
        if not re.fullmatch(r"[/$]\S*", text):
            return []
        if text[0] == "/":
            names = [name for name in self._table if name.startswith(text[1:])]
            return [Suggestion(f"/{name}", self._table[name].help) for name in names]
        offered = {
            one.ref if one.shadowed or text[1:2] == "@" else one.name: one.description
            for one in self._entries
            if not one.problem
        }
        names = [name for name in offered if text[1:] in name]
        names.sort(key=lambda name: (name != text[1:], not name.startswith(text[1:])))
        return [Suggestion(f"${name}", offered[name], is_whole=False) for name in names]

    async def read_flows(self) -> None:
        """Not before they are asked for: listing a project's flows runs their modules."""
        self._entries = await in_background(lambda: list(self._desk.hmz.flows))

    def is_command(self, text: str) -> bool:
        command = _COMMAND.fullmatch(text)
        return command is not None and command[1] in (*self._table, *self._aliases)

    def is_urgent(self, text: str) -> bool:
        """Whether it must not wait behind what was sent before it."""
        return text.strip() in ("/stop", "/exit", "/quit")

    async def perform(self, text: str) -> bool:
        """Whether `text` was used. Raises `FlowException` if it could not be."""
        desk = self._desk
        if command := _COMMAND.fullmatch("/help" if text == "?" else text):
            await self._command(command[1]).perform((command[2] or "").strip())
        elif (flow := _FLOW.fullmatch(text)) and flow[2]:
            if option := _EXEC_OPTION.match(flow[2]):
                raise InputError(
                    f"{option[0][:2]} is an option of `hmz exec`, and would become part of the "
                    f"task. Set agents, params and the budget with /flow {flow[1]}."
                )
            return await desk.start(flow[1], flow[2].strip())
        elif flow:
            await self._set_up(flow[1])
        elif text.strip() and (chat := desk.stopped_chat):
            return await desk.go_on(chat, text.strip())
        elif asked := desk.person.asked:
            if schema := asked.question.output_schema:
                await desk.fill_in(asked, schema)
                return False
            if text.strip() or not (desk.running and desk.running.is_idle_chat):
                asked.answer(text.strip())
        elif text.strip() and desk.running:
            await desk.steer(desk.running, text.strip(), self._app.pane.session)
        elif text.strip():
            return await desk.start(CHAT, text.strip())
        return True

    def _command(self, name: str) -> Command:
        if command := self._table.get(self._aliases.get(name, name)):
            return command
        match = near_match(name, self._table)
        mend = f"did you mean /{match}?" if match else "see /help."
        raise InputError(f"There is no /{name}: {mend} {_AS_TEXT}")

    async def _flow(self, ref: str) -> None:
        if ref:
            await self._set_up(ref.removeprefix("$"))
            return
        await self.read_flows()
        places = list(dict.fromkeys(place.name for place in self._desk.hmz.flows.places()))
        if not places:
            wanted = " or ".join(hints.FIRST_FLOW_DISTRIBUTIONS)
            raise InputError(f"There is no place to look for flows: install {wanted}.")
        entry = None
        while entry := await self._app.ask(FlowList(places, self._entries, entry)):
            if await self._set_up(entry.ref):
                return

    async def _set_up(self, ref: str) -> bool:
        """False if the person backed out."""
        self._desk.reread_settings()
        desk, hmz = self._desk, self._desk.hmz
        declaration = await in_background(partial(Declaration, hmz, ref))
        known, flow = desk.setup_of(declaration), declaration.flow

        def use(values: Mapping[str, str]) -> tuple[str, Setup]:
            return ref, declaration.read(known, values)

        def copy(values: Mapping[str, str]) -> tuple[str, Setup]:
            try:
                path = hmz.flows.copy(ref)
            except FlowException as error:
                raise Unfit({WHOLE_FORM: str(error)}) from None
            self._app.note(f"· Copied to {path.relative_to(hmz.folder)}, for you to change.")
            name = f"{path.stem}:{flow.name}" if ref.endswith(f":{flow.name}") else path.stem
            # A copy is worth having before the form is complete.
            with suppress(Unfit):
                return name, declaration.read(known, values)
            return name, known

        actions = {"Use it": use} | ({} if declaration.is_here else {"Copy here": copy})
        form = Form(flow.title, flow.description, declaration.fields(known), actions)
        if (chosen := await self._app.ask(form)) is None:
            return False
        desk.memory.keep_setup(memory_key(hmz, chosen[0]), chosen[1])
        if flow.name == CHAT:
            desk.chat_agent = None
            self._app.note(f"· New chats are with {', '.join(chosen[1].agents.values())}.")
        self._app.composer.editor.put(f"${chosen[0]} ")
        self._app.flash("Now type the task.")
        return True

    async def _model(self, _: str) -> None:
        await self._set_up(CHAT)

    async def _stop(self, _: str) -> None:
        self._desk.stop()

    async def _afk(self, _: str) -> None:
        person = self._desk.person
        if person.away:
            person.away = False
            self._app.note("· You are back: flows may ask you again.")
        else:
            self._app.note("· You are away: questions get their defaults. /afk again to come back.")
            person.leave()

    async def _new(self, _: str) -> None:
        await self._desk.end_chat()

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
            self._app.note("\n· At this prompt, that is: $until Make the tests pass.")

    async def _help(self, _: str) -> None:
        scrollback = self._app.scrollback
        commands = {f"/{name}": command.help for name, command in self._table.items()}
        for table in (commands, _KEYS):
            scrollback.gap()
            scrollback.write("\n".join(f"  {name:16}{text}" for name, text in table.items()))

    async def _exit(self, _: str) -> None:
        self._app.leave()
