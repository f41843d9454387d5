"""Deny rules: the shell commands that no agent of a run may run."""

import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import accumulate
from typing import Any

from hmz._utils.shell import Command, commands_in

# Words are joined by NUL, which no word can contain.
_FOLDER = "(?:[^\0]*/)?"
_OPTIONS = "(?:\0-[^\0]*(?:\0[^-\0][^\0]*)?)*"


def check_rule(rule: str) -> str:
    """Return `rule`, or raise `ValueError` if it could never match a command."""
    _pattern(rule)
    return rule


def denial(rules: Sequence[str], tool_input: Mapping[str, Any]) -> str | None:
    """Return what to tell an agent whose tool call breaks a rule, or None if it breaks none."""
    line = tool_input.get("command")
    if not rules or not isinstance(line, str):
        return None
    for command in commands_in(line):
        for rule in rules:
            if _matches(_pattern(rule), command):
                return _reason(rule)
    return None


def tool_denial(rules: Sequence[str], tool: str) -> str | None:
    """Like `denial`, for a tool's name. Some CLIs write its dashes as underscores."""
    name = {"command": shlex.quote(tool.replace("-", "_"))}
    rule = next((rule for rule in rules if denial([rule.replace("-", "_")], name)), None)
    return rule and _reason(rule)


def _reason(rule: str) -> str:
    return f"The user's rules deny `{rule}` in this run. Do not work around that."


def _matches(pattern: re.Pattern[str], command: Command) -> bool:
    text = "\0".join(command.words)
    earlier = command.words[:-1] if command.may_start_anywhere else ()
    starts = accumulate((len(word) + 1 for word in earlier), initial=0)
    return any(pattern.match(text, start) for start in starts)


@cache
def _pattern(rule: str) -> re.Pattern[str]:
    """Match the rule's words at the start of a command, with any options between them."""
    if match := re.fullmatch(r"\w+\((.*?)(:\*)?\)", rule.strip()):
        raise ValueError(f"write the command alone, as {match[1]!r}")
    lexer = shlex.shlex(rule, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        words = list(lexer)
    except ValueError:
        raise ValueError(f"{rule!r} has an unclosed quote") from None
    if not words or "\n" in rule.strip() or any(re.fullmatch("[;&|()<>]+", one) for one in words):
        raise ValueError(f"a rule is the start of one command, such as 'git push', unlike {rule!r}")
    if words[1:] and words[-1] == "*":
        words.pop()
    words[0] = posixpath.normpath(words[0])
    patterns = [".*".join(map(re.escape, word.split("*"))) for word in words]
    return re.compile(_FOLDER + f"{_OPTIONS}\0".join(patterns) + r"(?:\0|\Z)", re.DOTALL)
