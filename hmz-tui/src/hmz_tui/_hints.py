"""The footer's line on what the keys do just now."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hmz_tui._run_thread import PendingQuestion
from hmz_tui._watched_run import WatchedRun

if TYPE_CHECKING:
    from hmz_tui._app import PromptApp


def key_hints(app: PromptApp, pending: PendingQuestion | None) -> str:
    running = app.controller.running
    if app.pane.is_monitoring:
        return "↑↓ move · enter shows one session, or all of them · esc back"
    if app.panel:
        return app.panel.hint
    if app.composer.is_suggesting:
        if app.composer.editor.text:
            return "↑↓ choose · tab completes · esc hides"
        return "↑↓ choose · enter answers · or type your own answer"
    if app.pane.session is not None:
        return f"showing session #{app.pane.session} · type to steer it · esc shows all"
    if app.controller.watched:
        return _watching(app.controller.watched, pending)
    if app.controller.stopped_chat:
        return "type to continue this chat · /new starts a new one"
    if not running:
        return "/ commands · $ flows · ctrl+j new line · ctrl+d quits"
    if running.is_idle_chat:
        return "/ commands · $ flows · ctrl+j new line · /new starts a new chat"
    if pending:
        return f"{_how_to_answer(pending)} · /afk uses the default"
    stop_hint = "esc interrupts" if running.is_chat else "ctrl+c twice stops"
    return f"type to steer · ctrl+t monitor · {stop_hint}"


def _watching(watched: WatchedRun, pending: PendingQuestion | None) -> str:
    if not watched.is_running:
        return f"the run has ended{' · /resume' * (watched.summary.status != 'done')} · esc back"
    how = _how_to_answer(pending) if pending else "type to steer · ctrl+t monitor"
    return f"{how} · /stop stops it · esc leaves it going"


def _how_to_answer(pending: PendingQuestion) -> str:
    return "enter opens the form" if pending.question.output_schema else "type your answer"
