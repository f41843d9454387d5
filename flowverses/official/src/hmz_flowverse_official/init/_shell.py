"""Telling a test command from a placeholder, or from one whose failure is hidden."""

import re
import shlex

_NOT_TESTS = {"echo", "printf", "true", "false", "exit", ":", "cd", "mkdir", "rm"}
_OUTPUT_FILTERS = {"tee", "cat", "head", "tail"}
_FAILS = re.compile(r"false|exit(?! 0\b).*")


def tests_something(line: str) -> bool:
    """Return True if a shell line's exit status depends on a real command's.

    It knows the common ways not to: `echo "no tests"`, `jest || true`, `jest; exit 0` and
    `jest | tee log`.
    """
    has_run = depends = False
    for operator, words in _split(line):
        if operator == "|" and words[0] in _OUTPUT_FILTERS:
            depends = depends and "pipefail" in line
        elif words[0] not in _NOT_TESTS:
            has_run = depends = True
        elif _FAILS.fullmatch(" ".join(words)):
            depends = has_run
        elif operator == "||" or (operator == ";" and not line.startswith("set -e")):
            depends = False
    return depends


def runs_something(line: str) -> bool:
    """Return True if a shell line has a real command, even one whose failure is hidden."""
    return any(words[0] not in _NOT_TESTS for _, words in _split(line))


def _split(line: str) -> list[tuple[str, list[str]]]:
    """Return each command's words, with the operator before it."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    commands: list[tuple[str, list[str]]] = [(";", [])]
    try:
        all_words = list(lexer)
    except ValueError:
        all_words = line.split()
    for word in all_words:
        if word in (";", "&&", "||", "|"):
            commands.append((word, []))
        elif word not in ("(", ")", "{", "}"):
            commands[-1][1].append(word)
    return [(operator, words) for operator, words in commands if words]
