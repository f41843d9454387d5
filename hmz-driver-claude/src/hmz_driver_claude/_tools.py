"""What hmz needs to know about Claude Code's own tools."""

from hmz.plugins import Json

_OTHER_SHELL_TOOLS = ("Monitor", "PowerShell")


def reported_name(tool: str, input: Json) -> str:
    """Return "Bash" for every tool that runs a command line, so that one hook covers them all."""
    return "Bash" if tool in _OTHER_SHELL_TOOLS and "command" in input else tool


def leaves_workdir(tool: str, input: Json) -> bool:
    """Return True for a subagent that would work in a worktree or on a machine of its own."""
    return tool == "Agent" and input.get("isolation") in ("worktree", "remote")


def has_failed(result: Json, message: Json) -> bool:
    """Return True if a `tool_result` block is a refusal, an error or a non-zero exit."""
    match message:
        # Claude Code excuses status 1 from `grep`, `diff`, `test` and the like.
        case {"tool_use_result": {"returnCodeInterpretation": str()}}:
            return True
    return bool(result.get("is_error"))
