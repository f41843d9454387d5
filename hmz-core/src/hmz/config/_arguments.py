"""Parsing `-a`, `-e` and `-p`."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import ValidationError

from hmz.engine import validate_params
from hmz.flows import Flow, FlowParams, InputError, ParamsError
from hmz.plugins import near_match, suggest

_KEY = r"[\w.-]+"
_AGENT = re.compile(r"(?P<cli>[\w.-]+)(?:@(?P<account>[\w.-]+))?(?P<rest>[/:]\S+)?")
_ENV = re.compile(r"(?P<kind>[\w.-]+)(?:@(?P<where>[^/]+))?(?P<workdir>/.*)?", re.DOTALL)


class AgentArgument(NamedTuple):
    cli: str
    account: str
    rest: str
    """`/MODEL:EFFORT`. Splitting it needs the driver's list of efforts."""


class EnvArgument(NamedTuple):
    kind: str
    where: str
    workdir: str


def pairs(arguments: Iterable[str]) -> list[tuple[str, str]]:
    """Split repeated or comma-separated `key=value` arguments. A bare value has the key ""."""
    found = []
    for argument in [arguments] if isinstance(arguments, str) else arguments:
        for part in re.split(rf",\s*(?={_KEY}=)", argument):
            match = re.fullmatch(rf"({_KEY})=(.*)", part, re.DOTALL)
            found.append((match[1], match[2]) if match else ("", part))
    return found


def _by_key(flag: str, syntax: str, given: Iterable[tuple[str, str]]) -> dict[str, str]:
    found: dict[str, str] = {}
    for key, value in given:
        if not key:
            raise InputError(f"{flag} {value!r} needs a name: write {flag} {syntax}")
        if found.setdefault(key, value) != value:
            raise InputError(f"{flag} gives {key!r} twice: keep one")
    return found


def agents_by_role(flow: Flow[Any], given: Mapping[str, str] | Sequence[str]) -> dict[str, str]:
    """Key `-a` arguments by role. Unnamed ones fill the roles in their declared order."""
    if isinstance(given, Mapping):
        return dict(given)
    listed = pairs(given)
    if not listed or any(role for role, _ in listed):
        return _by_key("-a", "ROLE=CLI for every agent, or for none", listed)
    roles = [role for role in flow.agent_roles.values() if not role.is_person]
    if len(listed) > len(roles) or any(role.required for role in roles[len(listed) :]):
        raise InputError(f"{flow.title}: the flow drives {len(roles)} agents, {len(listed)} given")
    return {role.name: agent for role, (_, agent) in zip(roles, listed, strict=False)}


def envs_by_role(given: Mapping[str, str] | Sequence[str]) -> dict[str, str]:
    if isinstance(given, Mapping):
        return dict(given)
    return _by_key("-e", "ROLE=KIND[@WHERE][/WORKDIR]", pairs(given))


def parse_agent(text: str) -> AgentArgument:
    match = _AGENT.fullmatch(text.strip())
    if match is None:
        raise InputError(f"{text!r} is not an agent: write CLI[@ACCOUNT][/MODEL[:EFFORT]]")
    return AgentArgument(match["cli"], match["account"] or "", match["rest"] or "")


def model_and_effort(
    agent: AgentArgument, efforts: Collection[str], others: Collection[str] = ()
) -> tuple[str, str]:
    """Split `/MODEL:EFFORT`.

    A model's name may contain a colon too. What follows it is taken for a mistaken effort only if
    it is close to one of `efforts`, or is among `others`, the efforts of other CLIs.
    """
    before, colon, word = agent.rest.rpartition(":")
    if colon and word in efforts:
        return before.removeprefix("/"), word
    if colon and (
        not before.strip("/") or not word or word in others or near_match(word.lower(), efforts)
    ):
        raise InputError(
            f"{word!r} is not an effort of {agent.cli}: {suggest(word.lower(), efforts)}"
        )
    return agent.rest.removeprefix("/"), ""


def parse_env(text: str) -> EnvArgument:
    match = _ENV.fullmatch(text)
    if match is None or "\0" in text:
        raise InputError(f"{text!r} is not an environment: write KIND[@WHERE][/WORKDIR]")
    workdir = re.sub(r"^/(?=[.~](/|$))", "", match["workdir"] or "")
    return EnvArgument(match["kind"], match["where"] or "", workdir)


def split_params(given: Sequence[str]) -> tuple[dict[str, str], dict[str, object]]:
    """Split `-p` arguments into the flow's own params and the keys under `budget.`."""
    params = _by_key("-p", "KEY=VALUE", pairs(given))
    if "budget" in params:
        raise InputError(
            "-p budget needs a limit: write budget.cost=, .duration= or .output_tokens="
        )
    keys = [key for key in params if key.startswith("budget.")]
    return params, {key.removeprefix("budget."): params.pop(key) for key in keys}


def read_params(flow: Flow[Any], given: Mapping[str, object]) -> FlowParams:
    """Validate params. A string that does not parse as its field's type is tried as JSON."""
    model: type[FlowParams] = flow.expected_params
    known = [field.alias or name for name, field in model.model_fields.items()]
    values = dict(given)
    try:
        return model.model_validate(values)
    except ValidationError as error:
        for detail in error.errors():
            key = str(detail["loc"][0]) if detail["loc"] else ""
            if detail["type"] == "extra_forbidden" and len(detail["loc"]) == 1:
                hint = suggest(
                    key, [*known, "budget.cost", "budget.duration", "budget.output_tokens"]
                )
                if key.partition(".")[0] == "budget":
                    hint = "write -p budget.cost=USD, or a [budget] table in the settings"
                raise ParamsError(f"{flow.title} has no param {key!r}: {hint}") from None
            if isinstance(text := given.get(key), str):
                with suppress(ValueError, RecursionError):
                    values[key] = json.loads(text)
    if missing := [
        key
        for key, field in zip(known, model.model_fields.values(), strict=True)
        if field.is_required() and key not in values and field.validation_alias in (None, key)
    ]:
        raise ParamsError(f"{flow.title} needs the param {missing[0]!r}: add -p {missing[0]}=VALUE")
    return validate_params(flow, values, flow.title)
