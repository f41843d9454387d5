"""Parsing the command line of one of a role's `_clis`."""

import argparse
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

from hmz.flows import Cli, CliCommand
from hmz.plugins import Json

BAD_USAGE = 2
# Not a name that a field can have.
_COMMAND = "the command"


class ParserExit(Exception):
    """There is nothing to run: `text` is the help if `status` is 0, and otherwise the error."""

    def __init__(self, status: int, text: str) -> None:
        self.status = status
        self.text = text


class _Parser(argparse.ArgumentParser):
    """Raises in place of printing and exiting."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, conflict_handler="resolve", **options)
        self.color = False

    def print_help(self, file: object = None) -> NoReturn:
        raise ParserExit(0, self.format_help())

    def error(self, message: str) -> NoReturn:
        raise ParserExit(BAD_USAGE, f"{self.format_usage()}{self.prog}: error: {message}\n")


class _Switch(argparse.BooleanOptionalAction):
    """Like its base, which takes the flag of a field such as `no_verify` for a negation."""

    def __call__(
        self, parser: object, namespace: object, values: object, option_string: str | None = None
    ) -> None:
        setattr(namespace, self.dest, option_string in _flags_of(self.dest))


def parse_command_line(cli: Cli, words: Sequence[str]) -> tuple[CliCommand, Json]:
    """Return the command that `words` name, and its arguments as JSON values.

    Raises:
        ParserExit: The words ask for help, or are not valid.
    """
    parser = _Parser(prog=cli.name, description=cli.about)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in cli.commands:
        one = commands.add_parser(
            command.name, help=_literal(command.about), description=command.about
        )
        one.set_defaults(**{_COMMAND: command})
        schema = command.input_schema
        for name in schema.get("properties", ()):
            _add_flag(one, name, schema)
    arguments = vars(parser.parse_args(words))
    return arguments.pop(_COMMAND), arguments


def _add_flag(parser: argparse.ArgumentParser, name: str, schema: Json) -> None:
    field = schema["properties"][name]
    forms = _forms_of(field, schema)
    options: dict[str, Any] = {}
    if [form.get("type") for form in forms] == ["boolean"]:
        options["action"] = _Switch
    else:
        if [form.get("type") for form in forms] == ["array"]:
            options |= {"action": "extend", "nargs": "*"}
            items = forms[0].get("prefixItems") or [forms[0].get("items", {})]
            forms = _forms_of({"anyOf": items}, schema)
        is_text = any(form.get("type", "string") == "string" for form in forms)
        choices = ",".join(str(choice) for form in forms for choice in form.get("enum", ()))
        options["type"] = str if is_text else _json_or_text
        options["metavar"] = f"{{{choices}}}" if choices else name.upper()
    default = f"(default: {json.dumps(field['default'])})" if "default" in field else ""
    parser.add_argument(
        *_flags_of(name),
        dest=name,
        required=name in schema.get("required", ()),
        default=argparse.SUPPRESS,
        help=_literal(f"{field.get('description', '')} {default}".strip()),
        **options,
    )


def _flags_of(name: str) -> list[str]:
    return list(dict.fromkeys((f"--{name.replace('_', '-')}", f"--{name}")))


def _forms_of(field: Json, schema: Json) -> list[Json]:
    """Return the schemas that a value may match, apart from null."""
    if reference := field.get("$ref"):
        return [schema["$defs"][reference.rpartition("/")[2]]]
    if choices := field.get("anyOf") or field.get("oneOf"):
        return [form for choice in choices for form in _forms_of(choice, schema)]
    return [] if field.get("type") == "null" else [field]


def _json_or_text(word: str) -> object:
    """Return a number or an object. Other text is left for the model's validation to refuse."""
    with suppress(ValueError, RecursionError):
        return json.loads(word)
    return word


def _literal(help: str) -> str:
    return help.replace("%", "%%")
