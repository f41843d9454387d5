"""The text of the `.hmz/config.toml` that `hmz init` writes."""

import json

from hmz_flowverse_official.init._survey import Survey

_MAX_COST = 10


def settings_text(found: Survey, agent: str, *, users_agent: str | None) -> str:
    """Return the file's text. A key with no value is left as a comment that shows its form."""
    lines = [
        _line("agent", agent, example="claude")
        + ("  # your own settings choose" if users_agent else ""),
        f"max_cost = {_MAX_COST}  # US dollars, at which a run is cut off",
        "",
        "[flows.until.params]  # the work is done once this command exits 0",
        _line("check", found.check, example="your test command"),
        "",
        "[flows.backlog.params]  # a task is merged only if this command then exits 0",
        _line("check", found.check, example="your test command"),
        "",
        "[worktree]  # makes a new worktree ready, for -e workspace=worktree",
        _line("setup", found.setup, example="your install command"),
    ]
    if found.copy:
        lines.append(f"copy = [{', '.join(map(_string, found.copy))}]")
    return "\n".join(lines) + "\n"


def _line(key: str, value: str, *, example: str) -> str:
    return f"{key} = {_string(value)}" if value else f"# {key} = {_string(example)}"


def _string(text: str) -> str:
    """Write a TOML string, as a literal one if that saves escaping its quotes."""
    is_literal = '"' in text and "'" not in text and text.isprintable()
    return f"'{text}'" if is_literal else json.dumps(text, ensure_ascii=False)
