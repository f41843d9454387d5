"""The screen: a run above, one input below, and a line of hints."""

import asyncio
import signal
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Static

from hmz.flows import FlowException
from hmz.sdk import Hmz
from hmz.sdk.display import flow_traceback
from hmz_tui._agents import what_to_install
from hmz_tui._commands import Commands
from hmz_tui._desk import Desk
from hmz_tui._running import Asked
from hmz_tui._scrollback import Scrollback
from hmz_tui._widgets.composer import Composer
from hmz_tui._widgets.pane import RunPane
from hmz_tui._widgets.panel import Panel
from hmz_tui._widgets.text import styled

_Result = TypeVar("_Result")

_FRAME_SECONDS = 0.1
_FLASH_SECONDS = 3
_ERRANDS = "errands"


class PromptApp(App[None], inherit_bindings=False):
    CSS_PATH = "prompt.tcss"
    ENABLE_COMMAND_PALETTE = False
    TITLE = "hmz"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+c", "interrupt", priority=True),
        Binding("ctrl+d", "end_of_input", priority=True),
        Binding("ctrl+t", "monitor", priority=True),
        Binding("pageup", "page(-1)", priority=True),
        Binding("pagedown", "page(1)", priority=True),
        Binding("escape", "widen", priority=True),
    ]

    def __init__(self, hmz: Hmz, agent: str | None = None) -> None:
        super().__init__(ansi_color=True)
        self.theme = "ansi-dark"
        self.scrollback = Scrollback()
        self.desk = Desk(self, hmz, agent)
        self.commands = Commands(self)
        self.pane = RunPane(self.desk.view)
        self.composer = Composer(self.commands.suggest, lambda: self.desk.memory.history)
        self.panel: Panel[Any] | None = None
        self._footer = Static(id="footer")
        self._one_errand = asyncio.Lock()
        self._asked: Asked | None = None
        self._flash = "", 0.0
        self._signals: list[int] = []
        self._is_leaving = False
        self._is_naming_a_flow = False

    def compose(self) -> ComposeResult:
        yield self.pane
        yield self.composer
        yield self._footer

    def on_mount(self) -> None:
        self.begin_capture_print(self)
        self._greet()
        self.set_interval(_FRAME_SECONDS, self._catch_up)
        self._catch_up()

    def note(self, text: str) -> None:
        self.scrollback.write(text, "dim")

    def warn(self, text: str) -> None:
        self.scrollback.gap()
        self.scrollback.write("! " + text.replace("\n", "\n  "), "yellow")

    def flash(self, text: str) -> None:
        """Show `text` in place of the hints, for a moment."""
        self._flash = text, time.monotonic() + _FLASH_SECONDS
        self._draw_footer()

    def is_confirmed(self, request: str) -> bool:
        """Flash `request` the first time, and give True if it comes again meanwhile."""
        is_again = self._flash[0] == request and time.monotonic() < self._flash[1]
        self.flash("" if is_again else request)
        return is_again

    async def ask(self, panel: Panel[_Result]) -> _Result | None:
        """Put `panel` in the input's place until it has an outcome."""
        self.panel, self.composer.display = panel, False
        try:
            await self.mount(panel, before=self._footer)
            panel.take_focus()
            self._draw_footer()
            return await panel.outcome
        finally:
            self.panel, self.composer.display = None, True
            if self.is_running:
                self.screen.set_focus(self.composer.editor)
                panel.remove()

    def signalled(self, number: int) -> None:
        """For a signal handler, which may not touch the screen."""
        if not (number == signal.SIGHUP and self._signals):
            self._signals.append(number)

    def leave(self, status: int = 0) -> None:
        """Quit once the run has unwound; asked again, quit now."""

        async def unwind() -> None:
            await self.desk.unwind()
            self.exit(return_code=status)

        if self._is_leaving:
            self.exit(return_code=status)
        else:
            self._is_leaving = True
            self.workers.cancel_group(self, _ERRANDS)
            self.run_worker(unwind())

    def on_composer_sent(self, event: Composer.Sent) -> None:
        async def perform() -> None:
            is_used = False
            try:
                is_used = await self.commands.perform(event.text)
            finally:
                if not is_used and event.text and not self.commands.is_command(event.text):
                    self.composer.give_back(event.text)

        if event.text.strip():
            self.desk.memory.keep_typed(event.text)
        self.pane.transcript.follow()
        self._errand(perform, waits=not self.commands.is_urgent(event.text))

    def on_text_area_changed(self) -> None:
        async def list_flows() -> None:
            await self.commands.read_flows()
            self.composer.offer()

        was_naming = self._is_naming_a_flow
        self._is_naming_a_flow = self.composer.editor.text.startswith("$")
        if self._is_naming_a_flow and not was_naming:
            self._errand(list_flows, waits=False)

    def on_picker_picked(self) -> None:
        self._catch_up()

    def on_print(self, event: events.Print) -> None:
        if text := event.text.strip("\n"):
            self.note(text)

    def on_text_selected(self) -> None:
        if text := self.screen.get_selected_text():
            self.copy_to_clipboard(text)
            self.flash("Copied.")

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "end_of_input":
            return self.panel is None and not self.composer.editor.text
        if action == "widen":
            is_dismissing = self.composer.is_suggesting and self.composer.editor.text
            is_narrowed = self.pane.is_monitoring or self.pane.session is not None
            return not is_dismissing and (is_narrowed or self.panel is None)
        return True

    def action_interrupt(self) -> None:
        running = self.desk.running
        if self._is_leaving:
            self.leave()
        elif running and not running.is_stopping:
            if self.is_confirmed("Press ctrl+c again to stop the run."):
                running.stop()
                self.pane.transcript.follow()
        elif self.is_confirmed("Press ctrl+c again to quit."):
            self.leave()
        self.workers.cancel_group(self, _ERRANDS)
        if text := self.composer.editor.whole_text:
            self.desk.memory.keep_typed(text)
            self.composer.editor.empty()

    def action_end_of_input(self) -> None:
        if not self.desk.running or self.is_confirmed("Press ctrl+d again to stop and quit."):
            self.leave()

    def action_monitor(self) -> None:
        self.pane.set_monitoring(not self.pane.is_monitoring)
        self._catch_up()

    def action_page(self, direction: int) -> None:
        self.pane.transcript.page(direction)

    def action_widen(self) -> None:
        running = self.desk.running
        if self.pane.is_monitoring:
            self.pane.set_monitoring(False)
        elif self.pane.session is not None or running is None:
            self.pane.show(self.pane.view)
        elif not running.is_chat:
            self.flash("To stop the run, press ctrl+c twice.")
        elif not running.is_idle_chat:
            running.stop()
            self.pane.transcript.follow()
        self._catch_up()

    def _errand(self, work: Callable[[], Awaitable[object]], *, waits: bool = True) -> None:
        """Those that wait are done in order. A failure is shown, and the prompt goes on."""

        async def perform() -> None:
            try:
                async with self._one_errand if waits else nullcontext():
                    await work()
            except (FlowException, OSError) as error:
                self.warn(str(error))
            except Exception as error:
                self.scrollback.write(flow_traceback(error), "red")

        self.run_worker(perform, group=_ERRANDS)  # type: ignore[arg-type]

    def _greet(self) -> None:
        hmz, home = self.desk.hmz, Path.home()
        is_at_home = hmz.folder.is_relative_to(home)
        folder = Path("~", hmz.folder.relative_to(home)) if is_at_home else hmz.folder
        self.scrollback.write(f"✻ hmz in {folder}", "bold")
        try:
            if partner := self.desk.partner():
                self.note(f"  Type to chat with {partner}, or $NAME and a task to start a flow.")
                self.note("  /flow lists the flows, and /help the commands and keys.")
            else:
                self.scrollback.write(f"\n{what_to_install(hmz)}")
        except FlowException as error:
            self.warn(str(error))
        for plugin in hmz.plugins.broken:
            self.warn(f"{plugin.distribution} is broken: see `hmz plugins`.")

    def _catch_up(self) -> None:
        # Textual takes the screen down before it stops the timers.
        if not self.is_running:
            return
        if self._signals:
            self.leave(128 + self._signals.pop())
        running, asked = self.desk.running, self.desk.person.asked
        if asked is not self._asked:
            self._asked = asked
            self._pose(asked)
        state = ""
        if running and self.pane.view is running.view:
            state = "is stopping" if running.is_stopping else "waits for you" * bool(asked)
        self.pane.catch_up(state)
        self._draw_footer()
        if not self.pane.is_monitoring and self.focused in (None, self.pane.monitor):
            if self.panel:
                self.panel.take_focus()
            else:
                self.composer.editor.focus()

    def _pose(self, asked: Asked | None) -> None:
        self.composer.offer()
        if asked is None:
            return
        self.desk.view.show_question(asked.question.prompt)
        # A form must not take keys that were meant for something else.
        is_typing = self.composer.editor.text or self._one_errand.locked()
        if (schema := asked.question.output_schema) and not is_typing:
            self._errand(partial(self.desk.fill_in, asked, schema))

    def _draw_footer(self) -> None:
        text, until = self._flash
        is_flashing = bool(text) and time.monotonic() < until
        line = styled(text, "bold") if is_flashing else styled(self._hint(), "dim")
        if self.desk.person.away:
            line = styled("away · ", "bold") + line
        if line != self._footer.content:
            self._footer.update(line, layout=False)

    def _hint(self) -> str:
        running, asked = self.desk.running, self._asked
        if self._is_leaving:
            return "stopping the run · ctrl+c quits without waiting"
        if self.pane.is_monitoring:
            return "↑↓ move · enter shows one session, or all of them · esc back"
        if self.panel:
            return self.panel.hint
        if self.composer.is_suggesting:
            if self.composer.editor.text:
                return "↑↓ choose · tab completes · esc hides"
            return "↑↓ choose · enter answers · or type your own answer"
        if self.pane.session is not None:
            return f"showing session #{self.pane.session} · type to steer it · esc shows all"
        if self.desk.stopped_chat:
            return "type to go on with this chat · /new starts afresh"
        if not running:
            return "/ commands · $ flows · ctrl+j new line · ctrl+d quits"
        if running.is_idle_chat:
            return "/ commands · $ flows · ctrl+j new line · /new starts afresh"
        if asked:
            how = "enter opens the form" if asked.question.output_schema else "type your answer"
            return f"{how} · /afk leaves it to the flow"
        halt = "esc interrupts" if running.is_chat else "ctrl+c twice stops"
        return f"type to steer · ctrl+t monitor · {halt}"
