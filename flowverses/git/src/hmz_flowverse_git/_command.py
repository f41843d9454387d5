"""The `hmz verse` commands. None of them imports a flow."""

import json
import re
import warnings
from dataclasses import asdict
from typing import Annotated

import typer

from hmz.flows import FlowException, InputError
from hmz.plugins import Place, PluginSettings, strip_control_codes, without_credentials
from hmz.sdk import Hmz
from hmz.sdk.display import format_table
from hmz_flowverse_git._cache import Cache
from hmz_flowverse_git._layout import flow_files_in
from hmz_flowverse_git._places import place_of
from hmz_flowverse_git._remotes import Remote, parse_remote
from hmz_flowverse_git._verses import Verse, Verses

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_MAX_NAMES_SHOWN = 20
_RESERVED = ("local", "user", "official")

verse = typer.Typer()

Name = Annotated[str, typer.Argument(metavar="NAME", help="The NAME of @NAME/FLOW.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@verse.callback(invoke_without_command=True)
def list_by_default(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        list_verses()


@verse.command()
def add(
    name: Name,
    url: Annotated[
        str,
        typer.Argument(
            metavar="URL[@REV]", help="A repository with flows/, an index, or one flow."
        ),
    ],
) -> None:
    """Add a git repository of flows, pinned to its current commit."""
    hmz, verses, cache = _open()
    if not _NAME.fullmatch(name):
        shown = without_credentials(name)
        raise InputError(f"{shown!r} is not a valid name: use letters, digits, '-', '_' and '.'")
    if name.lower() in map(str.lower, verses.names()):
        raise InputError(f"{name!r} is already added: update it, or remove it first")
    with warnings.catch_warnings(action="ignore"):
        taken = {*_RESERVED, *(place.name for place in hmz.flows.places())}
    if name in taken:
        raise InputError(f"@{name} is already in use: choose a different name")
    if "#" in url:
        raise InputError("a flowverse is a whole repository: leave out the # and what follows")
    remote = parse_remote(url, hmz.folder)
    added = _fetch(name, cache, remote, remote.rev)
    verses.write(name, added)
    place = _place(name, added, cache)
    _print(f"added @{name}, pinned to {added.commit[:12]}: {_summary(_flow_names(place))}")
    if place.only or flow_files_in(place.folder):
        _print(
            "A flowverse is code that will run as you, outside any fence, as soon as its flows are "
            f"listed or used. Read it in {added.checkout(cache) if place.only else place.folder}"
        )
    else:
        _print(
            "Each flow of an index is fetched when it is first used or shown, and then runs as "
            f"you, outside any fence. See where they come from in {place.folder}"
        )
    if remote.url_with_credentials:
        _print("The URL's credentials were not kept: updating will need git's credential helper.")


@verse.command("list")
def list_verses(as_json: AsJson = False) -> None:
    """List the flowverses that have been added."""
    _, verses, cache = _open()
    added = {}
    for name in verses.names():
        try:
            added[name] = verses.read(name)
        except InputError as error:
            _warn(str(error))
    if as_json:
        rows = [
            {"name": name, **asdict(one), "flows": _flow_names(_place(name, one, cache))}
            for name, one in added.items()
        ]
        typer.echo(json.dumps(rows))
    elif not added:
        _print("No flowverse has been added: add one with `hmz verse add NAME URL`.")
    else:
        table = [(name, one.commit[:12], str(one.remote)) for name, one in added.items()]
        _print("\n".join(format_table(table)))


@verse.command()
def update(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...")] = None,
    to: Annotated[
        str, typer.Option(metavar="REV", help="Pin this branch, tag or commit instead.")
    ] = "",
) -> None:
    """Update flowverses (by default, all) to the latest commit of their branch or tag."""
    _, verses, cache = _open()
    if to and len(names or ()) != 1:
        raise InputError("--to needs exactly one flowverse NAME")
    chosen = names or verses.names()
    if not chosen:
        list_verses()
    problems = []
    for name in chosen:
        try:
            old = verses.read(name)
            new = _fetch(name, cache, old.remote, to or old.rev)
            verses.write(name, new)
        except FlowException as error:
            problems.append(str(error))
        else:
            change = "stays at" if new == old else f"went from {old.commit[:12]} to"
            _print(f"@{name} {change} {new.commit[:12]}")
    if problems:
        raise InputError("\n".join(problems))


@verse.command()
def remove(name: Name) -> None:
    """Remove a flowverse. Runs that started with it can still finish."""
    Verses(Hmz().folders).remove(name)
    _print(f"removed @{name}")


def _open() -> tuple[Hmz, Verses, Cache]:
    hmz = Hmz()
    settings = PluginSettings(hmz.settings_file, hmz.settings.plugins)
    return hmz, Verses(hmz.folders), Cache(hmz.folders, settings)


def _fetch(name: str, cache: Cache, remote: Remote, rev: str) -> Verse:
    """Fetch a flowverse, and warn of what is broken in it. Refuse one with no flows."""
    fetched = Verse(remote.url, remote.rev, cache.fetch(remote, rev))
    place = _place(name, fetched, cache)
    entries = list(place.catalog.entries()) if place.catalog else []
    for entry in entries:
        if entry.problem:
            _warn(entry.problem)
    if not (place.only or flow_files_in(place.folder) or entries):
        raise InputError(
            f"{remote} is not a flowverse: it needs a flows/ folder containing a flow or a "
            "NAME/VERSION/flow.yaml, or a single flow at its root"
        )
    return fetched


def _place(name: str, added: Verse, cache: Cache) -> Place:
    return place_of(name, added.checkout(cache), cache, lambda text, level: _warn(text))


def _flow_names(place: Place) -> list[str]:
    if place.only:
        return [place.only]
    return sorted({*flow_files_in(place.folder), *(place.catalog.names() if place.catalog else ())})


def _summary(names: list[str]) -> str:
    more = len(names) - _MAX_NAMES_SHOWN
    return ", ".join(names[:_MAX_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _warn(text: str) -> None:
    typer.echo(f"warning: {strip_control_codes(text)}", err=True)


def _print(text: str) -> None:
    typer.echo(strip_control_codes(text))
