"""Translating a turn's items into listener calls."""

from collections.abc import Callable, Coroutine
from typing import Any

from hmz.plugins import Json, TurnListener
from hmz_driver_codex._messages import AgentMessage
from hmz_driver_codex._threads import SessionThreads, Thread
from hmz_driver_codex._tools import ToolCall, has_failed, output_of, tool_call_of


class MessageTranslator:
    """Reports messages, tool calls and subagents, and remembers the answer.

    Args:
        threads: The session's threads.
        listener: The turn's listener.
        spawn_hook: Runs a listener call that waits for a hook, in a task of its own.
        on_async_message: Called with each message that the agent sends without ending its turn.
    """

    def __init__(
        self,
        threads: SessionThreads,
        listener: TurnListener,
        spawn_hook: Callable[[Coroutine[Any, Any, None]], None],
        on_async_message: Callable[[Json], None],
    ) -> None:
        self.calls: dict[str, ToolCall] = {}
        """The tool calls in progress, by item id."""
        self._threads = threads
        self._listener = listener
        self._spawn_hook = spawn_hook
        self._on_async_message = on_async_message
        self._last_text: dict[Thread, str] = {}
        self._running_subagents: set[Thread] = set()

    @property
    def answer(self) -> str:
        return self._last_text.get(self._threads.main, "")

    def handle(self, thread: Thread, method: str, params: Json) -> None:
        is_main = thread is self._threads.main
        match method, params:
            case "item/agentMessage/delta", {"delta": delta} if is_main:
                self._listener.saying(delta)
            case "item/started", {"item": item}:
                self._call_started(item)
            case "item/completed", {"item": item}:
                self._item_completed(thread, item)
            case "turn/started", _ if thread.name:
                self._subagent_started(thread, "")
            case "turn/completed", _ if thread in self._running_subagents:
                self._running_subagents.remove(thread)
                said = self._last_text.pop(thread, "")
                self._spawn_hook(self._listener.subagent_stopped(thread.name, said))

    def report_blocked(self, id: str, call: ToolCall, reason: str) -> None:
        """Report a call that a hook blocked, for which Codex sends no item."""
        self._listener.tool_called(id, *call)
        self._listener.tool_finished(id, reason, failed=True)

    def report_declined(self, id: str, reason: str) -> None:
        if self.calls.pop(id, None):
            self._listener.tool_finished(id, reason, failed=True)

    def _call_started(self, item: Json) -> None:
        if call := tool_call_of(item):
            self.calls[item["id"]] = call
            self._listener.tool_called(item["id"], *call)

    def _item_completed(self, thread: Thread, item: Json) -> None:
        if self.calls.pop(item.get("id", ""), None):
            self._listener.tool_finished(item["id"], output_of(item), failed=has_failed(item))
        match item:
            case {"type": "agentMessage", "delivery": "async"}:
                self._on_async_message(item)
            case {"type": "agentMessage"}:
                if text := AgentMessage.parse(item, cli="codex", what="message").text:
                    self._last_text[thread] = text
                    if thread is self._threads.main:
                        self._listener.said(text)
            case {"type": "collabAgentToolCall", "tool": "spawnAgent", "receiverThreadIds": ids}:
                for id in ids:
                    self._subagent_spawned(id, "subagent", item)
            case {"type": "subAgentActivity", "kind": "started", "agentThreadId": id}:
                self._subagent_spawned(id, item["agentPath"].rpartition("/")[2], item)

    def _subagent_spawned(self, id: str, name: str, item: Json) -> None:
        thread = self._threads[id]
        thread.name = name
        thread.usage_tracker.model = item.get("model") or thread.usage_tracker.model
        self._subagent_started(thread, item.get("prompt") or "")

    def _subagent_started(self, thread: Thread, task: str) -> None:
        if thread not in self._running_subagents:
            self._running_subagents.add(thread)
            self._spawn_hook(self._listener.subagent_started(thread.name, task))
