"""`hmz plugins` and `hmz drivers`."""

import re
import sys
from typing import Annotated, Any

import typer

from hmz.cli._completers import flow_names
from hmz.cli._output import JsonFlag, Output, prints_to_stderr
from hmz.flows import AgentMixin
from hmz.plugins import DriverSpec, hints
from hmz.sdk import Hmz

_CAPABILITY_LABELS = {
    "blocks_tools": "blocks tools",
    "resumes": "resume",
    "forks": "fork",
    "structured_output": "native schemas",
    "skills": "skills",
    "instructions": "instructions",
}


def plugins(as_json: JsonFlag = False) -> None:
    """List the installed plugins, with what each provides or why it is broken."""
    output = Output(sys.stdout)
    listed: list[dict[str, Any]] = [
        {
            "name": plugin.name,
            "distribution": plugin.distribution,
            "version": plugin.version,
            "provides": [f"{what} {name}" for what, name in plugin.provides],
            "problems": plugin.problems,
        }
        for plugin in sorted(Hmz().plugins.all, key=lambda plugin: plugin.distribution)
    ]
    if as_json:
        output.json(listed)
    elif listed:
        rows = [
            (one["distribution"], one["version"], ", ".join(one["provides"]) or "nothing")
            for one in listed
        ]
        output.table(("DISTRIBUTION", "VERSION", "PROVIDES"), rows)
        for one in listed:
            for problem in one["problems"]:
                output.line(f"! {one['distribution']} is broken: {problem}", "yellow")
    else:
        output.line(f"No plugin is installed. Install {', '.join(sorted(hints.DISTRIBUTIONS))}.")


def drivers(
    flow: Annotated[
        str | None,
        typer.Option(
            "-f",
            "--flow",
            metavar="FLOW",
            help="Show which CLIs can fill this flow's roles.",
            autocompletion=flow_names,
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show what each installed agent CLI supports."""
    hmz, output = Hmz(), Output(sys.stdout)
    installed = sorted(hmz.plugins.drivers.values(), key=lambda driver: driver.name)
    if flow is not None:
        _print_candidates(hmz, flow, output, as_json)
    elif as_json:
        output.json([_driver_json(driver) for driver in installed])
    elif installed:
        tested = [driver for driver in installed if not driver.unverified]
        output.table(["", *(driver.name for driver in tested)], _capability_rows(tested))
        if names := [driver.name for driver in installed if driver.unverified]:
            output.line(f"Unverified, as hmz has never run them: {', '.join(names)}")
    else:
        known = dict.fromkeys(hints.DRIVER_DISTRIBUTIONS.values())
        output.line(f"No driver is installed. Install one of {', '.join(known)}.")


def _driver_json(driver: DriverSpec) -> dict[str, Any]:
    fields = {name: value for name, value in vars(driver).items() if name != "implementation"}
    return fields | {"mixins": sorted(mixin.__name__ for mixin in driver.mixins)}


def _capability_rows(installed: list[DriverSpec]) -> list[list[str]]:
    rows = []
    for mixin in AgentMixin.__subclasses__():
        if any(supported := [mixin in driver.mixins for driver in installed]):
            words = re.sub(r"(?<!^)(?=[A-Z])", " ", mixin.__name__.removesuffix("AgentMixin"))
            rows.append([words.lower(), *map(_yes_or_dash, supported)])
    rows += [
        [label, *(_yes_or_dash(getattr(one, flag)) for one in installed)]
        for flag, label in _CAPABILITY_LABELS.items()
    ]
    return [*rows, ["reports", *(driver.reports for driver in installed)]]


def _yes_or_dash(is_supported: bool) -> str:
    return "yes" if is_supported else "-"


def _print_candidates(hmz: Hmz, ref: str, output: Output, as_json: bool) -> None:
    with prints_to_stderr():
        flow = hmz.flows.load(ref)
    roles = [role for role in flow.agent_roles.values() if not role.is_person]
    reasons = {role.name: hmz.flows.candidates(flow, role) for role in roles}
    if as_json:
        output.json(reasons)
        return
    for role, reason_by_cli in reasons.items():
        suitable = [
            f"{cli} (unverified)" if hmz.plugins.drivers[cli].unverified else cli
            for cli, why in reason_by_cli.items()
            if why is None
        ]
        output.line(
            f"{role}: {', '.join(suitable) or 'no installed CLI can fill this role'}", "bold"
        )
        for cli, why in reason_by_cli.items():
            if why is not None:
                output.line(f"  not {cli}: {why.partition(': ')[2]}", "dim")
