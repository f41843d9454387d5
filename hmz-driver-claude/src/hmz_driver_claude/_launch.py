"""Starting Claude Code: its command line, its variables and the folders that it needs."""

import hashlib
import json
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field

from hmz.flows import PermissionKind
from hmz.plugins import Machine, Process, SessionSetup, keychain_folders

# Root and some organisations may not use `bypassPermissions`, so hmz's hook allows each tool.
_COMMAND = (
    "claude",
    "--print",
    "--input-format=stream-json",
    "--output-format=stream-json",
    "--verbose",
    "--include-partial-messages",
    "--permission-mode=manual",
    "--permission-prompt-tool=stdio",
    # A snapshot would keep the first instructions, whatever a resumed session is given.
    "--system-prompt-snapshot=off",
)
_REQUIRED_VARIABLES = {
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    "CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS": "1",
    # A fork copies the transcript, so it must be complete when a turn ends.
    "CLAUDE_CODE_EAGER_FLUSH": "1",
    "CLAUDE_CODE_ENABLE_APPEND_SUBAGENT_PROMPT": "1",
}
# The engine does the retrying, but one retry here lets the CLI renew an expired login.
_RETRIES = "1"
_MAX_GOAL_CHECKS = "CLAUDE_CODE_STOP_HOOK_BLOCK_CAP"
# Set when hmz itself runs inside Claude Code. They would tie the new session to the outer one.
_OUTER_SESSION_VARIABLES = (
    "AI_AGENT",
    "CLAUDECODE",
    "CLAUDE_CODE_CHILD_NOTES_DIR",
    "CLAUDE_CODE_CHILD_SESSION",
    "CLAUDE_CODE_ENTRYPOINT",
    "CLAUDE_CODE_EXECPATH",
    "CLAUDE_CODE_MESSAGING_SOCKET",
    "CLAUDE_CODE_MESSAGING_TOKEN",
    "CLAUDE_CODE_SESSION_ATTENDED",
    "CLAUDE_CODE_SESSION_ID",
    "CLAUDE_CODE_SSE_PORT",
    "CLAUDE_CODE_STARTER_READS_FOLDER_SETTINGS",
    "CLAUDE_EFFORT",
    "CLAUDE_PID",
)
_SCHEDULING_TOOLS = ("CronCreate", "Monitor", "ScheduleWakeup")
_WEB_TOOLS = ("WebFetch", "WebSearch")
_WORKTREE_TOOLS = ("EnterWorktree", "ExitWorktree")
_NO_SANDBOX = json.dumps({"sandbox": {"enabled": False}})


def state_folder(setup: SessionSetup, machine: Machine) -> str:
    """Return the folder where Claude Code keeps this account's login and transcripts."""
    variables = {**machine.variables, **setup.variables}
    default = f"{variables.get('HOME') or machine.home}/.claude"
    return posixpath.join(setup.workdir, variables.get("CLAUDE_CONFIG_DIR") or default)


@dataclass(frozen=True)
class Launcher:
    """Starts the processes of one conversation."""

    setup: SessionSetup
    machine: Machine
    skills_folder: str | None
    routing: Mapping[str, str] = field(repr=False)
    """The variables that send its model requests to the session's endpoint, if it has one."""

    @property
    def is_fenced(self) -> bool:
        return self.setup.fence.restricts(self.machine)

    async def start(self, *, resume: str | None, looping: bool) -> Process:
        state = state_folder(self.setup, self.machine)
        variables = self._variables(looping)
        writable = [state, *await keychain_folders(self.machine)]
        if self.is_fenced:
            # On macOS its default ignores TMPDIR, and the user's own may be outside the fence.
            digest = hashlib.sha256(repr(self.setup.fence).encode()).hexdigest()[:8]
            variables["CLAUDE_CODE_TMPDIR"] = folder = f"{self.machine.run_folder}/cc-{digest}"
            writable.append(folder)
        return await self.setup.launch(
            self.machine,
            self._argv(resume, looping),
            variables=variables,
            readable=["~/.claude.json"],
            writable=writable,
        )

    def _argv(self, resume: str | None, looping: bool) -> list[str]:
        offline = self.setup.fence.permission.online is PermissionKind.NONE
        disallowed = (() if looping else _SCHEDULING_TOOLS) + (_WEB_TOOLS if offline else ())
        options = {
            "model": self.setup.model,
            "effort": self.setup.effort,
            "resume": resume,
            "add-dir": self.skills_folder,
            "disallowed-tools": ",".join(disallowed + _WORKTREE_TOOLS),
            "settings": _NO_SANDBOX if self.is_fenced else None,
        }
        flags = [f"--{name}={value}" for name, value in options.items() if value]
        return [*_COMMAND, *flags, *(["--allow-account-switch"] if resume else [])]

    def _variables(self, looping: bool) -> dict[str, str | None]:
        variables = {
            **dict.fromkeys(_OUTER_SESSION_VARIABLES),
            "CLAUDE_CODE_MAX_RETRIES": _RETRIES,
            _MAX_GOAL_CHECKS: self.machine.variables.get(_MAX_GOAL_CHECKS, "1000"),
            # A top-level bash whose stdin is a socket reads ~/.bashrc, as for a remote login.
            "SHLVL": "1",
            **self.setup.variables,
            **_REQUIRED_VARIABLES,
            **{name: value or None for name, value in self.routing.items()},
            # Either of these stops a resumed session from restoring the jobs of earlier loops.
            "CLAUDE_CODE_DISABLE_CRON": None if looping else "1",
            "CLAUDE_CODE_RESUME_SOURCE_ALIVE": "1" if looping else None,
        }
        if self.setup.mcp_servers:
            variables["CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT"] = "0"
        if self.setup.effort:
            variables["CLAUDE_CODE_EFFORT_LEVEL"] = None  # It would override `--effort`.
        return variables
