"""Finding the commands in a line of shell, without running it."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

# Programs that run a command which is somewhere among their arguments.
_WRAPPER = re.compile(
    "builtin|bun|bundle|bunx|busybox|caffeinate|chroot|command|conda|coproc|direnv|doas|dotenv|env|"
    "exec|find|hatch|ionice|mamba|micromamba|mise|nice|nix|nohup|npm|npx|parallel|pdm|pipenv|pipx|"
    "pixi|pnpm|poetry|proxychains4?|python[0-9.]*|setsid|ssh-agent|sshpass|stdbuf|strace|sudo|"
    "taskset|time|timeout|unbuffer|uv|uvx|xargs|xvfb-run|yarn"
)
# Programs that run an argument, or else their input, as a line of shell. `foreach` is git's.
_SHELL = re.compile(
    "ash|bash|dash|eval|fish|flock|foreach|ksh|nix-shell|script|sh|ssh|su|trap|watch|zsh"
)
_COMMAND_NODES = ("command", "declaration_command", "unset_command")
_NOT_WORDS = ("variable_assignment", "file_redirect", "herestring_redirect")
_MAX_NESTING = 8


class Command(NamedTuple):
    words: Sequence[str]
    """With their quotes removed."""
    may_start_anywhere: bool
    """Whether a later word may be the program, as in `sudo -u me git push`."""


def commands_in(line: str, *, nesting: int = 0) -> Iterator[Command]:
    """Yield each command of `line`, including those in substitutions and in `sh -c`.

    Where the line cannot be parsed or feeds a shell, this errs towards yielding too much.
    """
    parsed, is_certain = _parse(line) if nesting < _MAX_NESTING else ([], False)
    for words in parsed:
        is_wrapped = bool(_WRAPPER.fullmatch(posixpath.basename(words[0])))
        yield Command(words, is_wrapped)
        candidates = words if is_wrapped or "submodule" in words else words[:1]
        programs = [posixpath.basename(word) for word in candidates]
        shell = next((at for at, name in enumerate(programs) if _SHELL.fullmatch(name)), None)
        if shell is not None:
            arguments = [word for word in words[shell + 1 :] if not word.startswith("-")]
            # Without -c, its script may be any text in the line that is piped or redirected to it.
            is_certain &= any(re.fullmatch("-[a-z]*c[a-z]*", word) for word in words[shell:])
            yield Command(words, True)
            for argument in arguments:
                yield from commands_in(argument, nesting=nesting + 1)
    if not is_certain:
        for part in re.split(r"[;&|()`\n]", re.sub(r"""\\\n|['"\\]""", "", line)):
            yield Command(part.split(), True)


def _parse(line: str) -> tuple[list[list[str]], bool]:
    """Return the words of each command, and whether the whole line was understood."""
    # Only a run with deny rules pays for these imports.
    import tree_sitter
    import tree_sitter_bash

    parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))
    root = parser.parse(line.encode(errors="replace")).root_node
    commands, nodes = [], [root]
    while nodes:
        node = nodes.pop()
        nodes += node.children
        if node.type in _COMMAND_NODES:
            parts = [child for child in node.children if child.type not in _NOT_WORDS]
            # The grammar files the words after a redirection under it, as in `git >log push`,
            # and puts that around the whole of a list or pipeline.
            outer = node.parent
            while outer and outer.type in ("list", "pipeline") and outer.end_byte == node.end_byte:
                outer = outer.parent
            if outer and outer.type == "redirected_statement":
                for redirect in outer.children_by_field_name("redirect"):
                    parts += redirect.children_by_field_name("destination")[1:]
            commands.append([_unquote((part.text or b"").decode()) for part in parts])
    return list(filter(None, commands)), not root.has_error


def _unquote(word: str) -> str:
    if not re.search(r"""['"\\]""", word):
        return word
    try:
        return " ".join(shlex.split(re.sub(r"""^\$(?=['"])""", "", word)))
    except ValueError:
        return word
