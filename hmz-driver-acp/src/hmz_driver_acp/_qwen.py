"""The Qwen Code profile."""

import json
import posixpath
import re
from collections.abc import Mapping
from contextlib import suppress

from hmz.flows import PermissionKind
from hmz.flows.errors import EnvFileNotFound, EnvPermissionDenied
from hmz.plugins import Driver, Json, Machine, Services, SessionSetup, place_skills
from hmz_driver_acp._driver import AcpDriver
from hmz_driver_acp._profile import Launch, Profile, place_file

# Each would wait for a person.
_INTERACTIVE_TOOLS = ("ask_user_question", "enter_plan_mode", "exit_plan_mode")
_WEB_TOOLS = ("web_fetch", "web_search")
_WORKTREE_TOOLS = ("enter_worktree", "exit_worktree")
# Matched as text, because Qwen's settings may have comments.
_SANDBOX_SETTING = re.compile(
    rb'^(?:(?!//).)*"sandbox"\s*:\s*(true|"(?!0"|false"|"))', re.MULTILINE
)
# A subagent in the background cannot ask permission, and would outlive its turn.
_CHECK_SUBAGENT = """\
case $(cat) in
  *'"isolation":"worktree"'* | *'"working_dir":"'[!\\"]*)
    echo 'Subagents must work in the current folder here: pass no isolation or working_dir.' >&2
    exit 2 ;;
  *'"subagent_type":"fork"'*) ;;
  *'"run_in_background":false'*) exit 0 ;;
esac
echo 'Subagents cannot run in the background here: pass run_in_background: false, and no fork.' >&2
exit 2
"""
_SETTINGS: Json = {
    # These make model requests after a turn has ended.
    "memory": dict.fromkeys(
        ("enableManagedAutoMemory", "enableManagedAutoDream", "enableAutoSkill"), False
    ),
    "ui": {"enableFollowupSuggestions": False},
    # `ask` overrides the user's `allow`, and covers the commands that Qwen thinks harmless.
    "permissions": {"ask": ["Bash", "Edit", "Read", "monitor", "notebook_edit", "web_fetch"]},
    "hooks": {
        "PreToolUse": [
            {"matcher": "^agent$", "hooks": [{"type": "command", "command": _CHECK_SUBAGENT}]}
        ]
    },
}


def driver(services: Services) -> Driver:
    profile = Profile(
        name="qwen",
        prepare=_prepare,
        options={"mode": "default"},
        model_name_pattern=r"(?:\$runtime\|[^|]*\|)?(.*?)(?:\([^()]*\))?",
        supports_offline=True,
        reports_failures=True,
        reports_usage=True,
        totals_method="qwen/status/session/stats",
        failed_servers_pattern=r"MCP server\(s\) failed to start: (.*?)\. Continuing",
        blocked_prompt_prefix="✗ **UserPromptSubmit blocked**: ",
    )
    return AcpDriver(services, profile)


async def _prepare(setup: SessionSetup, machine: Machine) -> Launch:
    offline = setup.fence.permission.online is PermissionKind.NONE
    disabled = _INTERACTIVE_TOOLS + _WORKTREE_TOOLS + _WEB_TOOLS * offline
    settings = _SETTINGS | {"tools": {"disabled": disabled}}
    if setup.skills:
        settings["skills"] = {"directories": [await place_skills(machine, setup.skills)]}
    defaults = await place_file(machine, "qwen.json", json.dumps(settings).encode())
    variables = {**machine.variables, **setup.variables}
    folders = filter(
        None, (variables.get("QWEN_HOME") or "~/.qwen", variables.get("QWEN_RUNTIME_DIR"))
    )
    options = {"model": setup.model, "append-system-prompt": setup.instructions}
    is_fenced = setup.fence.restricts(machine)
    return Launch(
        argv=("qwen", "--acp", *(f"--{name}={value}" for name, value in options.items() if value)),
        overridden_sandbox=await _sandbox_setting(setup, machine, variables) if is_fenced else None,
        variables={
            # The lowest-priority settings file, so an administrator's settings still apply.
            "QWEN_CODE_SYSTEM_DEFAULTS_PATH": defaults,
            "QWEN_CODE_DISABLE_CRON": "1",
            "QWEN_CODE_EMIT_TOOL_USE_SUMMARIES": "0",
            "QWEN_DISABLE_AUTO_TITLE": "1",
            **({"QWEN_SANDBOX": "false"} if is_fenced else {}),
        },
        writable=[
            one if one.startswith("~/") else posixpath.join(setup.workdir, one) for one in folders
        ],
    )


async def _sandbox_setting(
    setup: SessionSetup, machine: Machine, variables: Mapping[str, str]
) -> str | None:
    """Return the name of the setting with which the user asks for Qwen's sandbox, if any."""
    if value := variables.get("QWEN_SANDBOX", "").strip().lower():
        return None if value in ("0", "false") else "QWEN_SANDBOX"
    home = re.sub(r"^~(?=/)", lambda _: machine.home, variables.get("QWEN_HOME") or "~/.qwen")
    for folder in (home, ".qwen"):
        with suppress(EnvFileNotFound, EnvPermissionDenied):
            text = await machine.read(posixpath.join(setup.workdir, folder, "settings.json"))
            if _SANDBOX_SETTING.search(text):
                return "tools.sandbox"
    return None
