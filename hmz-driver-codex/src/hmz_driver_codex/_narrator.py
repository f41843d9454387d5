"""The items of a turn, told to its listener."""

from collections.abc import Callable, Coroutine
from typing import Any

from hmz.plugins import Json, TurnListener
from hmz_driver_codex._threads import Thread, Threads
from hmz_driver_codex._tools import ToolCall, call_of, has_failed, output_of


class Narrator:
    """`tell` starts what waits for a hook, and `on_aside` takes a message that is not an answer."""

    def __init__(
        self,
        threads: Threads,
        listener: TurnListener,
        tell: Callable[[Coroutine[Any, Any, None]], None],
        on_aside: Callable[[Json], None],
    ) -> None:
        self.calls: dict[str, ToolCall] = {}
        """Those under way, by item."""
        self._threads = threads
        self._listener = listener
        self._tell = tell
        self._on_aside = on_aside
        self._last_words: dict[Thread, str] = {}
        self._at_work: set[Thread] = set()

    @property
    def answer(self) -> str:
        return self._last_words.get(self._threads.main, "")

    def read(self, thread: Thread, method: str, params: Json) -> None:
        is_main = thread is self._threads.main
        match method, params:
            case "item/agentMessage/delta", {"delta": delta} if is_main:
                self._listener.saying(delta)
            case "item/started", {"item": item}:
                self._call_started(item)
            case "item/completed", {"item": item}:
                self._completed(thread, item)
            case "turn/started", _ if thread.name:
                self._subagent_started(thread, "")
            case "turn/completed", _ if thread in self._at_work:
                self._at_work.remove(thread)
                said = self._last_words.pop(thread, "")
                self._tell(self._listener.subagent_stopped(thread.name, said))

    def refused(self, id: str, call: ToolCall, reason: str) -> None:
        """Codex has no item for a call that its hook blocked."""
        self._listener.tool_called(id, *call)
        self._listener.tool_finished(id, reason, failed=True)

    def declined(self, id: str, reason: str) -> None:
        if self.calls.pop(id, None):
            self._listener.tool_finished(id, reason, failed=True)

    def _call_started(self, item: Json) -> None:
        if call := call_of(item):
            self.calls[item["id"]] = call
            self._listener.tool_called(item["id"], *call)

    def _completed(self, thread: Thread, item: Json) -> None:
        if self.calls.pop(item.get("id", ""), None):
            self._listener.tool_finished(item["id"], output_of(item), failed=has_failed(item))
        match item:
            case {"type": "agentMessage", "delivery": "async"}:
                self._on_aside(item)
            case {"type": "agentMessage", "text": text} if text:
                self._last_words[thread] = text
                if thread is self._threads.main:
                    self._listener.said(text)
            case {"type": "collabAgentToolCall", "tool": "spawnAgent", "receiverThreadIds": ids}:
                for id in ids:
                    self._spawned(id, "subagent", item)
            case {"type": "subAgentActivity", "kind": "started", "agentThreadId": id}:
                self._spawned(id, item["agentPath"].rpartition("/")[2], item)

    def _spawned(self, id: str, name: str, item: Json) -> None:
        thread = self._threads[id]
        thread.name = name
        thread.meter.model = item.get("model") or thread.meter.model
        self._subagent_started(thread, item.get("prompt") or "")

    def _subagent_started(self, thread: Thread, task: str) -> None:
        if thread not in self._at_work:
            self._at_work.add(thread)
            self._tell(self._listener.subagent_started(thread.name, task))
