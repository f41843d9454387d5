"""What a line that was typed means: a command, a flow, an answer, a steer or a chat."""

from __future__ import annotations

import asyncio
import re
import sys
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from hmz.flows import FlowException, InputError
from hmz.plugins import hints, near_match
from hmz.sdk import FlowEntry, RunSummary
from hmz_tui._fields import WHOLE_FORM, Unfit
from hmz_tui._memory import Setup
from hmz_tui._scrollback import Scrollback
from hmz_tui._setup import Declaration, memory_key
from hmz_tui._threads import in_background, loop_apart
from hmz_tui._view import CHAT, RunView
from hmz_tui._widgets.composer import Suggestion
from hmz_tui._widgets.form import Form
from hmz_tui._widgets.lists import FlowList, RunBar, RunList, Verb

if TYPE_CHECKING:
    from hmz_tui._app import PromptApp

# Neither a path nor a price is meant for the prompt.
_COMMAND = re.compile(r"/([\w-]+)(?:\s+(.*))?", re.DOTALL)
_FLOW = re.compile(r"\$([^\s\d]\S*)\s*(.*)", re.DOTALL)
_EXEC_OPTION = re.compile(r"-[aep]\s+[\w.-]+=|-a\s")
_AS_TEXT = "To send it as text, start with a space."
_MOST_RUNS = 500
_KEYS = {
    "$NAME task": "Start a flow; anything else goes to the agent",
    "ctrl+j": "New line (or \\ and enter)",
    "↑ ↓ tab": "History; choose and complete a suggestion",
    "page up, down": "Scroll the transcript",
    "ctrl+t": "Monitor: enter shows and steers one session, esc all",
    "ctrl+c twice": "Stop the run, or quit if there is none",
}


class Command(NamedTuple):
    perform: Callable[[str], Awaitable[None]]
    help: str


class Commands:
    def __init__(self, app: PromptApp) -> None:
        self._app = app
        self._desk = app.desk
        self._hmz = app.desk.hmz
        self._entries: list[FlowEntry] = []
        self._table = {
            "flow": Command(self._flow, "Choose a flow and set it up; /flow chat for the agent"),
            "runs": Command(self._runs, "Browse past runs, and watch live ones"),
            "resume": Command(self._resume, "Pick up an unfinished run"),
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
        self._entries = await in_background(lambda: list(self._hmz.flows))

    def is_command(self, text: str) -> bool:
        command = _COMMAND.fullmatch(text)
        return command is not None and command[1] in (*self._table, *self._aliases)

    def is_urgent(self, text: str) -> bool:
        """Whether it must not wait behind what was sent before it."""
        return text.strip() in ("/stop", "/exit", "/quit")

    async def perform(self, text: str) -> bool:
        """Whether `text` was used. Raises `FlowException` if it could not be."""
        desk = self._desk
        if command := _COMMAND.fullmatch(text):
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
        places = list(dict.fromkeys(place.name for place in self._hmz.flows.places()))
        if not places:
            wanted = " or ".join(hints.FIRST_FLOW_DISTRIBUTIONS)
            raise InputError(f"There is no place to look for flows: install {wanted}.")
        entry = None
        while entry := await self._app.ask(FlowList(places, self._entries, entry)):
            if await self._set_up(entry.ref):
                return

    async def _set_up(self, ref: str) -> bool:
        """False if the person backed out."""
        desk, hmz = self._desk, self._hmz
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

    async def _runs(self, run_id: str) -> None:
        if run_id:
            await self._act("open", self._hmz.runs.get(run_id))
            return
        index = 0
        while True:
            runs = await in_background(lambda: list(islice(self._hmz.runs, _MOST_RUNS)))
            chosen = await self._app.ask(RunList("Runs", runs, "open", index))
            if chosen is None or await self._act(*chosen):
                return
            index = runs.index(chosen[1])

    async def _act(self, verb: Verb | None, run: RunSummary) -> bool:
        """Whether it leads back to the prompt's own run."""
        if self._desk.running and self._desk.running.run.id == run.id:
            return True
        if verb == "open":
            verb = await self._look_at(run)
        if verb == "resume":
            await self._desk.resume(self._hmz.runs.get(run.id))
        return verb == "resume"

    async def _look_at(self, run: RunSummary) -> Verb | None:
        view, runs = RunView(Scrollback()), self._hmz.runs

        async def follow() -> None:
            try:
                async for event in runs.follow(run.id):
                    view.add(event)
                if (ended := runs.get(run.id)).status == "stopped":
                    view.scrollback.write(f"  {ended.error}", "dim")
                elif ended.error:
                    view.scrollback.write(f"! {ended.error}", "red")
            except (FlowException, OSError) as error:
                view.scrollback.write(f"! {error}", "red")
            view.end()

        with loop_apart(follow()):
            self._app.pane.show(view)
            try:
                while (verb := await self._app.ask(RunBar(run))) == "stop":
                    runs.stop(run.id)
                    # Not to be offered twice: a second request would cut its cleanup short.
                    run = replace(run, status="stopped")
                return verb
            finally:
                self._app.pane.show(self._desk.view)

    async def _resume(self, run_id: str) -> None:
        hmz = self._hmz
        if run_id:
            await self._desk.resume(hmz.runs.get(run_id))
            return
        unfinished = (
            run
            for run in hmz.runs
            if run.folder == str(hmz.folder) and run.status not in ("done", "running")
        )
        runs = await in_background(lambda: list(islice(unfinished, _MOST_RUNS)))
        if not runs:
            raise InputError("There is no unfinished run in this folder: /runs lists them all.")
        if len(runs) == 1:
            await self._desk.resume(runs[0])
        elif chosen := await self._app.ask(RunList("Unfinished runs here", runs, "resume")):
            await self._desk.resume(chosen[1])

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
