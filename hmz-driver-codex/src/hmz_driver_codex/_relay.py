"""The way from Codex's hooks back to hmz, on any machine that has `sh`.

Codex runs a hook as a child process. That leaves the call in a folder, announces it on a named
pipe and waits on another. One relay for each server carries calls and verdicts over its own pipes.
"""

import hashlib
import json
import shlex
import uuid
from collections.abc import Awaitable, Callable, Collection

from hmz.plugins import Json, JsonLines, Process, Services
from hmz_driver_codex._launch import Launcher

# Pipes are opened for reading and writing at once, which never waits for the other end.
_RELAY = r"""
mkdir -p "$1" && cd "$1" && mkfifo calls && exec 3<>calls || exit
while read -r id <&3; do
    printf '{"id":"%s","call":%s}\n' "$id" "$(tr -d '\n' <"$id.call")"
done &
read -r greeting && echo '{"id":"ready"}'
while IFS= read -r line; do
    id=${line%%:*} verdict=${line#*:}
    id=${id#??}
    printf '%s\n' "${verdict%?}" 1<>"${id%?}.verdict" &
done
"""
# One line, with no quote or backslash that the user's shell might read in its own way.
_HOOK = (
    'cd "$1" && rm -f $$.* && cat >$$.call && mkfifo $$.verdict && exec 3<>$$.verdict'
    " && echo $$ >calls && head -n 1 <&3 && rm $$.*"
)
BEFORE_TOOL, AFTER_RESPONSE = "PreToolUse", "PostModelRequest"
# Each event's name in its hash, and what becomes of the turn if its hook breaks.
_EVENTS = {
    BEFORE_TOOL: ("pre_tool_use", {"onFailure": "block"}),
    AFTER_RESPONSE: ("post_model_request", {}),
}
# The engine times hooks.
_TIMEOUT_SECONDS = 2_000_000


class Relay:
    """Codex waits while `judge` is given each call. For a tool, text says why it may not run."""

    def __init__(
        self,
        process: Process,
        folder: str,
        services: Services,
        judge: Callable[[Json], Awaitable[str | None]],
        on_end: Callable[[Exception], None],
    ) -> None:
        self._folder = folder
        self._services = services
        self._judge = judge
        self.lines = JsonLines(
            process, services, name="codex's hook relay", on_message=self._receive, on_end=on_end
        )

    @classmethod
    async def start(
        cls,
        launcher: Launcher,
        services: Services,
        judge: Callable[[Json], Awaitable[str | None]],
        on_end: Callable[[Exception], None],
    ) -> "Relay":
        folder = f"{launcher.spool}/{uuid.uuid4().hex[:8]}"
        relay = cls(await launcher.start_helper(_RELAY, folder), folder, services, judge, on_end)
        await relay.lines.request("ready", {})
        return relay

    def hooks(self, events: Collection[str]) -> Json:
        """A thread's `hooks` setting. Without the right hash, Codex skips a hook in silence."""
        command = shlex.join(["/bin/sh", "-c", _HOOK, "hmz", self._folder])
        setting: Json = {"state": {}}
        for event in events:
            name, options = _EVENTS[event]
            hook = {"type": "command", "command": command, "timeout": _TIMEOUT_SECONDS, **options}
            identity = {"event_name": name, "hooks": [{**hook, "async": False}]}
            text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
            trust = {"trusted_hash": f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"}
            setting[event] = [{"hooks": [hook]}]
            setting["state"][f"/<session-flags>/config.toml:{name}:0:0"] = trust
        return setting

    def _receive(self, message: Json) -> None:
        match message:
            case {"id": "ready"}:
                self.lines.settle("ready", message)
            case {"id": str(id), "call": dict(call)} if id.isdigit():
                self._services.spawn(self._answer(id, call))

    async def _answer(self, id: str, call: Json) -> None:
        reason: str | None = "hmz could not judge this call."
        try:
            reason = await self._judge(call)
        finally:
            denial = {
                "hookEventName": BEFORE_TOOL,
                "permissionDecision": "deny",
                "permissionDecisionReason": reason,
            }
            self.lines.send({id: {} if reason is None else {"hookSpecificOutput": denial}})
