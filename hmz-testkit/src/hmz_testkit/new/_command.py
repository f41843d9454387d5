"""The subcommands of `hmz new`: flow, flowverse and driver."""

from collections.abc import Collection
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from hmz.flows import InputError
from hmz.sdk import Hmz
from hmz_testkit.new import _templates as templates

app = typer.Typer()

_Name = Annotated[str, typer.Argument(metavar="NAME", show_default=False)]


@app.command()
def flow(name: _Name) -> None:
    """Create a flow in .hmz/flows/NAME, with a test that runs it on fake agents."""
    templates.check_name("flow", name)
    flows = Path(".hmz/flows")
    # The test is not in the project's own tests/, whose Python may be unable to import hmz.
    written = templates.write(
        "flow",
        name,
        must_not_exist=[flows / name, flows / f"{name}.py"],
        may_exist=[Path(".hmz/tests/pytest.ini")],
    )
    # A pytest on PATH that belongs to another Python could not import hmz.
    install = [] if find_spec("pytest") else ["pip install pytest"]
    _print_summary(written, *install, f"pytest {written[-1]}", f'hmz exec -f {name} -a CLI "TASK"')


@app.command()
def flowverse(name: _Name) -> None:
    """Create ./hmz-flowverse-NAME: flows to share through git or as a package."""
    _create_distribution("flowverse", name, taken={place.name for place in Hmz().flows.places()})


@app.command()
def driver(
    name: _Name,
    acp: Annotated[
        bool, typer.Option("--acp", help="Write a profile for a CLI that speaks ACP instead.")
    ] = False,
) -> None:
    """Create ./hmz-driver-NAME: a driver for an example CLI, which passes the conformance suite."""
    _create_distribution(
        "driver", name, taken=Hmz().plugins.drivers, template="acp" if acp else None
    )


def _create_distribution(
    kind: str, name: str, *, taken: Collection[str], template: str | None = None
) -> None:
    templates.check_name(kind, name)
    folder = Path(templates.distribution(kind, name))
    if name in taken and not folder.exists():
        raise InputError(f"hmz already has a {kind} called {name!r}: choose another name")
    written = templates.write(kind, name, must_not_exist=[folder], template=template)
    _print_summary(written, f"cd {folder}", "pip install -e '.[test]'", "pytest")


def _print_summary(written: list[Path], *commands: str) -> None:
    for heading, lines in (("Wrote:", written), ("Next:", commands)):
        print(heading, *(f"  {line}" for line in lines), sep="\n")
