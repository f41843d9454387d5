"""The manual leaves out no command, option or setting, and quotes no message that is gone."""

import ast
import dataclasses
import importlib
import re
from pathlib import Path

import pytest
import typer

from hmz.cli._commands import all_commands, load_app

ROOT = Path(__file__).parents[2]
READMES = [*ROOT.glob("hmz-*/README.md"), *ROOT.glob("flowverses/*/README.md")]
SOURCES = [*ROOT.glob("hmz-*/src/**/*.py"), *ROOT.glob("flowverses/*/src/**/*.py")]
REFERENCE = (ROOT / "docs/reference.md").read_text()


def leaf_commands(command, line):
    if not hasattr(command, "commands"):
        yield line, command
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from leaf_commands(subcommand, f"{line} {name}")


def settings_tables():
    """Yield each class that is named for settings, with the keys that it takes."""
    for file in SOURCES:
        for name in re.findall(r"^class (\w*Settings|Price)\b", file.read_text(), re.MULTILINE):
            module = ".".join(file.with_suffix("").parts).rpartition(".src.")[2]
            table = getattr(importlib.import_module(module), name)
            if hasattr(table, "model_fields"):
                yield name, list(table.model_fields)
            elif name == "WorktreeSettings":
                yield name, [field.name for field in dataclasses.fields(table)]


def texts_in(file):
    """Yield a file's strings, with `...` for what an f-string fills in."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.JoinedStr):
            yield "".join(
                part.value if isinstance(part, ast.Constant) else "..." for part in node.values
            )
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def test_the_reference_has_every_command_and_option(sealed):
    missing = []
    for name, spec in all_commands().items():
        app = typer.main.get_command(load_app(spec))
        for line, command in leaf_commands(app, f"hmz {name}"):
            options = [word for one in command.params for word in (*one.opts, *one.secondary_opts)]
            missing += [
                f"{line}: {word}"
                for word in (line, *(option for option in options if option.startswith("-")))
                if not re.search(rf"(?<![\w-]){word}(?![\w-])", REFERENCE)
            ]
    assert not missing


def test_the_manual_has_every_setting():
    manual = "\n".join(page.read_text() for page in (*ROOT.glob("docs/*.md"), *READMES))
    tables = dict(settings_tables())
    assert {"Settings", "WorktreeSettings", "ContainerSettings", "SshSettings"} <= set(tables)
    missing = [
        f"{name}.{key}"
        for name, keys in tables.items()
        for key in keys
        if not re.search(rf"`{key}`|\b{key} = |\[{key}[].]", manual)
    ]
    assert not missing


@pytest.mark.slow
def test_every_message_under_troubleshooting_still_exists():
    page = (ROOT / "docs/troubleshooting.md").read_text().partition("\n## ")[2]
    cells = re.findall(r"^\| (`.*?`) \|", page, re.MULTILINE)
    messages = [message for cell in cells for message in re.findall("`(.*?)`", cell)]
    texts = "\n".join(text for file in SOURCES for text in texts_in(file))
    assert messages
    assert [message for message in messages if message not in texts] == []


def test_the_readme_lists_every_guide():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []
