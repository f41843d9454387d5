"""The Textual app: the run's transcript, the input under it, and a footer of key hints."""

import asyncio
import logging
import math
import signal
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, TextIO, TypeVar

from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Static

from hmz.flows import FlowException
from hmz.sdk import Hmz, RunSummary
from hmz.sdk.display import flow_traceback
from hmz_tui._agent_clis import install_advice
from hmz_tui._commands import Commands
from hmz_tui._controller import RunController
from hmz_tui._hints import key_hints
from hmz_tui._run_thread import PendingQuestion
from hmz_tui._scrollback import Scrollback
from hmz_tui._widgets.composer import Composer
from hmz_tui._widgets.pane import RunPane
from hmz_tui._widgets.panel import Panel
from hmz_tui._widgets.quit_choice import QuitChoice
from hmz_tui._widgets.text import styled

_Result = TypeVar("_Result")

_log = logging.getLogger("hmz.tui")

_FRAME_SECONDS = 0.1
_FLASH_SECONDS = 3
_QUITTING_HINT = "stopping the run · ctrl+c quits without waiting"
_JOB_GROUP = "jobs"
_SAME_SIGNAL_SECONDS = 0.25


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
        Binding("escape", "escape", priority=True),
    ]

    def __init__(self, hmz: Hmz, agent: str | None = None, watch: RunSummary | None = None) -> None:
        super().__init__(ansi_color=True)
        self.theme = "ansi-dark"
        self.scrollback = Scrollback()
        """Where the prompt's messages go: its own lines, or those of a run that it is watching."""
        self.controller = RunController(self, hmz, agent)
        self.commands = Commands(self)
        self.pane = RunPane(self.controller.view)
        self.composer = Composer(self.commands.suggest, lambda: self.controller.state.history)
        self.panel: Panel[Any] | None = None
        self.run_stdout: TextIO | None = None
        """Once the run has been detached: the `sys.stdout` that turns its prints into events."""
        self._first_watched = watch
        self._footer = Static(id="footer")
        self._job_lock = asyncio.Lock()
        self._shown_question: PendingQuestion | None = None
        self._flash = "", 0.0
        self._signals: list[int] = []
        self._signalled_at = -math.inf
        self._is_quitting = False
        self._is_typing_flow_name = False

    def compose(self) -> ComposeResult:
        yield self.pane
        yield self.composer
        yield self._footer

    def on_mount(self) -> None:
        self.begin_capture_print(self)
        self._show_greeting()
        if self._first_watched:
            self.controller.watch(self._first_watched)
        self.set_interval(_FRAME_SECONDS, self._update_screen)
        self._update_screen()

    def note(self, text: str) -> None:
        self.scrollback.write(text, "dim")

    def warn(self, text: str) -> None:
        self.scrollback.gap()
        self.scrollback.write("! " + text.replace("\n", "\n  "), "yellow")

    def flash(self, text: str) -> None:
        """Show `text` in the footer for a few seconds."""
        self._flash = text, time.monotonic() + _FLASH_SECONDS
        self._draw_footer()

    def is_confirmed(self, request: str) -> bool:
        """Return True if `request` is still showing from last time. Otherwise flash it."""
        is_repeated = self._flash[0] == request and time.monotonic() < self._flash[1]
        self.flash("" if is_repeated else request)
        return is_repeated

    async def ask(self, panel: Panel[_Result]) -> _Result | None:
        """Show `panel` instead of the input, and return its result, or None if it is cancelled."""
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

    def queue_signal(self, number: int) -> None:
        """Queue a signal for the next frame, since a signal handler must not touch the screen."""
        # One that is sent to the process group also arrives through the `ForegroundParent`.
        before, self._signalled_at = self._signalled_at, time.monotonic()
        is_repeat = self._signalled_at - before < _SAME_SIGNAL_SECONDS
        if not (is_repeat or (number == signal.SIGHUP and self._signals)):
            self._signals.append(number)

    async def offer_to_leave(self) -> None:
        """Quit. If a run is working, first ask whether to stop it or to detach it."""
        running = self.controller.running
        choice = await self.ask(QuitChoice()) if running and running.can_detach else "stop"
        if choice == "leave" and (running := self.controller.running):
            await running.detach()
            self.run_stdout = sys.stdout
            self.exit()
        elif choice:
            self.stop_and_quit()

    def stop_and_quit(self, status: int = 0) -> None:
        """Stop the run and quit once it has cleaned up. A second call quits immediately."""

        async def stop_and_exit() -> None:
            await self.controller.stop_and_wait()
            self.exit(return_code=status)

        if self._is_quitting:
            self.exit(return_code=status)
        else:
            self._is_quitting = True
            self.workers.cancel_group(self, _JOB_GROUP)
            self.run_worker(stop_and_exit())

    def on_composer_sent(self, event: Composer.Sent) -> None:
        async def handle() -> None:
            is_used = False
            try:
                is_used = await self.commands.handle(event.text)
            finally:
                if not is_used and event.text and not self.commands.is_command(event.text):
                    self.composer.restore(event.text)

        if event.text.strip():
            self.controller.state.add_to_history(event.text)
        self.pane.transcript.follow()
        self._start_job(handle, queued=not self.commands.is_urgent(event.text))

    def on_text_area_changed(self) -> None:
        async def list_flows() -> None:
            await self.commands.read_flows()
            self.composer.update_suggestions()

        was_typing_flow_name = self._is_typing_flow_name
        self._is_typing_flow_name = self.composer.editor.text.startswith("$")
        if self._is_typing_flow_name and not was_typing_flow_name:
            self._start_job(list_flows, queued=False)

    def on_picker_picked(self) -> None:
        self._update_screen()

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
        if action == "escape":
            is_dismissing = self.composer.is_suggesting and self.composer.editor.text
            can_go_back = self.pane.is_monitoring or self.pane.session is not None
            return not is_dismissing and (can_go_back or self.panel is None)
        return True

    def action_interrupt(self) -> None:
        running = self.controller.running
        if self._is_quitting:
            self.stop_and_quit()
        elif running and self.controller.watched:
            self.controller.stop_watching()
        elif running and not running.is_stopping:
            if self.is_confirmed("Press ctrl+c again to stop the run."):
                running.stop()
                self.pane.transcript.follow()
        elif self.is_confirmed("Press ctrl+c again to quit."):
            self.stop_and_quit()
        self.workers.cancel_group(self, _JOB_GROUP)
        if text := self.composer.editor.expanded_text:
            self.controller.state.add_to_history(text)
            self.composer.editor.reset()

    def action_end_of_input(self) -> None:
        running = self.controller.running
        if not (running and running.is_idle_chat) or self.is_confirmed(
            "Press ctrl+d again to stop and quit."
        ):
            self._start_job(self.offer_to_leave, queued=False)

    def action_monitor(self) -> None:
        self.pane.set_monitoring(not self.pane.is_monitoring)
        self._update_screen()

    def action_page(self, direction: int) -> None:
        self.pane.transcript.page(direction)

    def action_escape(self) -> None:
        running = self.controller.running
        if self.pane.is_monitoring:
            self.pane.set_monitoring(False)
        elif self.pane.session is None and self.controller.watched:
            self.controller.stop_watching()
        elif self.pane.session is not None or running is None:
            self.pane.show(self.pane.view)
        elif not running.is_chat:
            self.flash("To stop the run, press ctrl+c twice.")
        elif not running.is_idle_chat:
            running.stop()
            self.pane.transcript.follow()
        self._update_screen()

    def _start_job(self, work: Callable[[], Awaitable[object]], *, queued: bool = True) -> None:
        """Run `work` in a worker, and show any error. Queued jobs run one at a time, in order."""

        async def job() -> None:
            try:
                async with self._job_lock if queued else nullcontext():
                    await work()
            except (FlowException, OSError) as error:
                self.warn(str(error))
            except Exception as error:
                _log.debug("a job of the prompt failed", exc_info=True)
                self.scrollback.write(flow_traceback(error), "red")

        self.run_worker(job, group=_JOB_GROUP)  # type: ignore[arg-type]

    def _show_greeting(self) -> None:
        hmz, home = self.controller.hmz, Path.home()
        is_at_home = hmz.folder.is_relative_to(home)
        folder = Path("~", hmz.folder.relative_to(home)) if is_at_home else hmz.folder
        self.scrollback.write(f"✻ hmz in {folder}", "bold")
        try:
            if agent := self.controller.default_chat_agent():
                self.note(f"  Type to chat with {agent}, or $NAME and a task to start a flow.")
                self.note("  /flow lists the flows, and /help the commands and keys.")
            else:
                self.scrollback.write(f"\n{install_advice(hmz)}")
        except FlowException as error:
            self.warn(str(error))
        for plugin in hmz.plugins.broken:
            self.warn(f"{plugin.distribution} is broken: see `hmz plugins`.")

    def _update_screen(self) -> None:
        """Handle queued signals and new questions, and redraw what has changed."""
        # Textual takes the screen down before it stops the timers.
        if not self.is_running:
            return
        if self._signals:
            self.stop_and_quit(128 + self._signals.pop())
        running = self.controller.watched or self.controller.running
        pending = self.controller.pending
        if pending is not self._shown_question:
            self._shown_question = pending
            self._show_question(pending)
        state = ""
        if running and self.pane.view is running.view:
            state = "is stopping" if running.is_stopping else "waits for you" if pending else ""
        self.pane.update_from_view(state)
        self._draw_footer()
        if not self.pane.is_monitoring and self.focused in (None, self.pane.monitor):
            if self.panel:
                self.panel.take_focus()
            else:
                self.composer.editor.focus()

    def _show_question(self, pending: PendingQuestion | None) -> None:
        self.composer.update_suggestions()
        if pending is None:
            return
        self.pane.view.show_question(pending.question.prompt)
        # Do not open the form while the user is typing, or it would swallow their keys.
        is_typing = self.composer.editor.text or self._job_lock.locked() or self.panel
        if (schema := pending.question.output_schema) and not (
            is_typing or self.controller.watched
        ):
            self._start_job(partial(self.controller.answer_with_form, pending, schema))

    def _draw_footer(self) -> None:
        text, until = self._flash
        is_flashing = bool(text) and time.monotonic() < until
        hint = _QUITTING_HINT if self._is_quitting else key_hints(self, self._shown_question)
        line = styled(text, "bold") if is_flashing else styled(hint, "dim")
        if self.controller.person.away:
            line = styled("away · ", "bold") + line
        if line != self._footer.content:
            self._footer.update(line, layout=False)
