"""Finding a test command in a Makefile."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from hmz_flowverse_official.init._project import Project
from hmz_flowverse_official.init._shell import runs_something, tests_something

_RULE = re.compile(r"([^\t#=:][^#=:]*)::?(?![:=])([^#=;]*)(?:;(.*)|#.*)?")


@dataclass
class _Rule:
    prerequisites: list[str] = field(default_factory=list)
    recipe: list[str] = field(default_factory=list)


def make_command(project: Project, target: str) -> str:
    """Return the command that makes `target`, or "" if there is none or it tests nothing."""
    rules = _read_rules(project.text(project.first("GNUmakefile", "makefile", "Makefile")))
    if target not in rules or not _tests_something(target, rules):
        return ""
    # Make would take a folder called `test` for the finished target, do nothing and exit 0.
    looks_made = project.has(target) and target not in rules[".PHONY"].prerequisites
    return f"make -B {target}" if looks_made else f"make {target}"


def _read_rules(text: str) -> defaultdict[str, _Rule]:
    rules: defaultdict[str, _Rule] = defaultdict(_Rule)
    current: list[_Rule] = []
    for line in re.sub(r"\\\r?\n", " ", text).splitlines():
        if line.startswith("\t"):
            for rule in current:
                rule.recipe.append(line)
        elif match := _RULE.fullmatch(line):
            current = [rules[target] for target in match[1].split()]
            for rule in current:
                rule.prerequisites += match[2].split()
                rule.recipe.append(match[3] or "")
    return rules


def _tests_something(target: str, rules: dict[str, _Rule]) -> bool:
    if target not in rules:
        # A variable may stand for other targets. Anything else is a plain file.
        return "$" in target
    lines = [line.lstrip("\t @+") for line in rules[target].recipe]
    if any(runs_something(line.lstrip("-@ ")) for line in lines):
        # A leading "-" tells make to ignore that line's failure.
        return any(not line.startswith("-") and tests_something(line) for line in lines)
    others = {name: rule for name, rule in rules.items() if name != target}
    return any(_tests_something(name, others) for name in rules[target].prerequisites)
