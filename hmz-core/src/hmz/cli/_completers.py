"""The values that shell completion offers. typer keeps those that start with what was typed."""

import re
import warnings
from collections.abc import Iterable
from itertools import islice
from typing import Annotated

import typer

from hmz.loading import flow_names_of
from hmz.sdk import Hmz

_MAX_RUNS = 100


def flow_names() -> list[str]:
    """List flows by their file names, since importing a flow would run its code."""
    with warnings.catch_warnings(action="ignore"):
        places = Hmz().flows.places()
    return _shell_safe(name for place in places for name in flow_names_of(place))


def run_ids() -> list[str]:
    return _shell_safe(["last", *(run.id for run in islice(Hmz().runs, _MAX_RUNS))])


RunArgument = Annotated[
    str,
    typer.Argument(
        metavar="[RUN]", help="A run id, a prefix of one, or 'last'.", autocompletion=run_ids
    ),
]


def agent_clis(incomplete: str) -> list[str]:
    role, equals, _ = incomplete.rpartition("=")
    return _shell_safe(f"{role}{equals}{name}" for name in Hmz().plugins.drivers)


def _shell_safe(values: Iterable[str]) -> list[str]:
    # zsh evaluates what is offered, and a cloned project can name its files anything.
    return [value for value in dict.fromkeys(values) if re.fullmatch(r"[\w.=/-]+", value)]
