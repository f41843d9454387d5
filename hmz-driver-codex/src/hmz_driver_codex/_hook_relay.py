"""Relaying Codex's hooks to hmz, on any machine that has `sh`.

Codex runs each hook as a child process. That process writes its input to a file, announces it on a
named pipe, and waits for the reply on another. One relay process for each server passes those
inputs and replies to and from hmz over its stdio.
"""

import hashlib
import json
import logging
import shlex
import uuid
from collections.abc import Awaitable, Callable, Collection

from hmz.plugins import Json, JsonLines, Process, Services
from hmz_driver_codex._launch import Launcher

logger = logging.getLogger("hmz.driver.codex")

# Each named pipe is opened for both reading and writing, so that opening it never blocks.
_RELAY_SCRIPT = r"""
mkdir -p "$1" && cd "$1" && mkfifo calls && exec 3<>calls || exit
while read -r id <&3; do
    printf '{"id":"%s","call":%s}\n' "$id" "$(tr -d '\n' <"$id.call")"
done &
read -r greeting && printf '{"id":"ready","fence_variables":"%s"}\n' "$HMZ_FENCE_VARIABLES"
while IFS= read -r line; do
    id=${line%%:*} verdict=${line#*:}
    id=${id#??}
    printf '%s\n' "${verdict%?}" 1<>"${id%?}.verdict" &
done
"""
# One line with no single quote or backslash, since Codex runs it through the user's own shell.
_HOOK_SCRIPT = (
    'cd "$1" && rm -f $$.* && cat >$$.call && mkfifo $$.verdict && exec 3<>$$.verdict'
    " && echo $$ >calls && head -n 1 <&3 && rm $$.*"
)
BEFORE_TOOL, AFTER_RESPONSE = "PreToolUse", "PostModelRequest"
# For each event: its name in the trust hash, and what Codex should do if the hook fails.
_EVENTS = {
    BEFORE_TOOL: ("pre_tool_use", {"onFailure": "block"}),
    AFTER_RESPONSE: ("post_model_request", {}),
}
# In effect no timeout: the engine enforces its own.
_TIMEOUT_SECONDS = 2_000_000


class HookRelay:
    """Calls `on_hook` with each hook's input while Codex waits. Returning text denies a tool."""

    def __init__(
        self,
        process: Process,
        folder: str,
        services: Services,
        on_hook: Callable[[Json], Awaitable[str | None]],
        on_end: Callable[[Exception], None],
    ) -> None:
        self.fence_variables: list[str] = []
        """The names of the variables that the fence sets, which only a process in it can see."""
        self._folder = folder
        self._services = services
        self._callback = on_hook
        self.lines = JsonLines(
            process, services, name="codex's hook relay", on_message=self._receive, on_end=on_end
        )

    @classmethod
    async def start(
        cls,
        launcher: Launcher,
        services: Services,
        on_hook: Callable[[Json], Awaitable[str | None]],
        on_end: Callable[[Exception], None],
    ) -> "HookRelay":
        folder = f"{launcher.hook_folder}/{uuid.uuid4().hex[:8]}"
        relay = cls(
            await launcher.start_helper(_RELAY_SCRIPT, folder), folder, services, on_hook, on_end
        )
        reply = await relay.lines.request("ready", {})
        relay.fence_variables = reply["fence_variables"].split()
        return relay

    def hook_settings(self, events: Collection[str]) -> Json:
        """Return a thread's `hooks` setting. Codex silently skips a hook whose hash is wrong."""
        command = shlex.join(["/bin/sh", "-c", _HOOK_SCRIPT, "hmz", self._folder])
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
            case _:
                logger.debug("skipped an unknown message from the hook relay")

    async def _answer(self, id: str, call: Json) -> None:
        reason: str | None = "hmz could not judge this call."
        try:
            reason = await self._callback(call)
        except Exception:
            logger.exception("cannot answer a %s hook", call.get("hook_event_name"))
            raise
        finally:
            denial = {
                "hookEventName": BEFORE_TOOL,
                "permissionDecision": "deny",
                "permissionDecisionReason": reason,
            }
            self.lines.send({id: {} if reason is None else {"hookSpecificOutput": denial}})
