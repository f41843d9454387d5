"""The three things that `hmz new` starts."""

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
    """Write .hmz/flows/NAME, and a test of it on the fakes."""
    templates.check_name("flow", name)
    flows = Path(".hmz/flows")
    written = templates.write("flow", name, unless=[flows / name, flows / f"{name}.py"])
    # A pytest on PATH that belongs to another Python could not import hmz.
    install = [] if find_spec("pytest") else ["pip install pytest"]
    _report(written, *install, f"pytest {written[-1]}", f'hmz exec -f {name} -a CLI "TASK"')


@app.command()
def flowverse(name: _Name) -> None:
    """Write ./hmz-flowverse-NAME: flows to share through git or as a package."""
    _start_distribution("flowverse", name, taken={place.name for place in Hmz().flows.places()})


@app.command()
def driver(name: _Name) -> None:
    """Write ./hmz-driver-NAME: a driver for an example CLI, which passes the conformance suite."""
    _start_distribution("driver", name, taken=Hmz().plugins.drivers)


def _start_distribution(kind: str, name: str, *, taken: Collection[str]) -> None:
    templates.check_name(kind, name)
    folder = Path(templates.distribution(kind, name))
    if name in taken and not folder.exists():
        raise InputError(f"hmz already has a {kind} called {name!r}: choose another name")
    written = templates.write(kind, name, unless=[folder])
    _report(written, f"cd {folder}", "pip install -e '.[test]'", "pytest")


def _report(written: list[Path], *commands: str) -> None:
    for heading, lines in (("Wrote:", written), ("Next:", commands)):
        print(heading, *(f"  {line}" for line in lines), sep="\n")
