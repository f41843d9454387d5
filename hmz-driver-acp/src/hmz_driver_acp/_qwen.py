"""The Qwen Code profile."""

import json
import posixpath

from hmz.flows import PermissionKind
from hmz.plugins import Driver, Json, Machine, Services, SessionSetup, place_skills
from hmz_driver_acp._driver import AcpDriver
from hmz_driver_acp._profile import Launch, Profile, place_file

# Each would wait for a person.
_INTERACTIVE_TOOLS = ("ask_user_question", "enter_plan_mode", "exit_plan_mode")
_WEB_TOOLS = ("web_fetch", "web_search")
# A subagent in the background cannot ask permission, and would outlive its turn.
_FOREGROUND_ONLY = """\
case $(cat) in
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
            {"matcher": "^agent$", "hooks": [{"type": "command", "command": _FOREGROUND_ONLY}]}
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
    )
    return AcpDriver(services, profile)


async def _prepare(setup: SessionSetup, machine: Machine) -> Launch:
    offline = setup.fence.permission.online is PermissionKind.NONE
    settings = _SETTINGS | {"tools": {"disabled": _INTERACTIVE_TOOLS + _WEB_TOOLS * offline}}
    if setup.skills:
        settings["skills"] = {"directories": [await place_skills(machine, setup.skills)]}
    defaults = await place_file(machine, "qwen.json", json.dumps(settings).encode())
    variables = {**machine.variables, **setup.variables}
    folders = filter(
        None, (variables.get("QWEN_HOME") or "~/.qwen", variables.get("QWEN_RUNTIME_DIR"))
    )
    return Launch(
        argv=("qwen", "--acp", *([f"--model={setup.model}"] if setup.model else [])),
        variables={
            # The lowest-priority settings file, so an administrator's settings still apply.
            "QWEN_CODE_SYSTEM_DEFAULTS_PATH": defaults,
            "QWEN_CODE_DISABLE_CRON": "1",
            "QWEN_CODE_EMIT_TOOL_USE_SUMMARIES": "0",
            "QWEN_DISABLE_AUTO_TITLE": "1",
        },
        writable=[
            one if one.startswith("~/") else posixpath.join(setup.workdir, one) for one in folders
        ],
    )
