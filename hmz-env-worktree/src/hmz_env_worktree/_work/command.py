"""The `hmz work` commands."""

import asyncio
import json
import os
import shlex
import subprocess
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from hmz.flows import InputError, WorktreeError
from hmz.plugins import near_match, strip_control_codes
from hmz.sdk import Hmz
from hmz.sdk.display import brief, format_table
from hmz_env_worktree._diffstat import diffstat_of
from hmz_env_worktree._git import Git
from hmz_env_worktree._paths import shorten
from hmz_env_worktree._work.inspection import inspect
from hmz_env_worktree._work.listing import Work, find_work
from hmz_env_worktree._work.losses import ignored_in_the_way, ignored_results, save_submodules

_T = TypeVar("_T")
_OUTCOMES = {True: "passed", False: "did not pass", None: ""}

work = typer.Typer()

Name = Annotated[str, typer.Argument(metavar="NAME", help="A branch, a label or a folder.")]


@work.callback(invoke_without_command=True)
def list_by_default(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        list_work()


@work.command("list")
def list_work(as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False) -> None:
    """List the work that runs kept in this repository, newest first."""

    async def describe_all(git: Git, kept: list[Work]) -> list[dict[str, Any]]:
        return [await _describe(git, one, kept) for one in kept]

    rows = _in_repository(describe_all)
    if as_json:
        typer.echo(json.dumps(rows, indent=2))
    elif not rows:
        typer.echo("No run has kept work in this repository.")
    else:
        cells = [
            (
                row["branch"] or row["folder"],
                brief(row["label"], 40),
                _OUTCOMES[row["passed"]],
                row["status"],
                row["diffstat"],
            )
            for row in rows
        ]
        typer.echo(
            "\n".join(format_table([("NAME", "LABEL", "OUTCOME", "STATUS", "DIFF"), *cells]))
        )


@work.command()
def diff(name: Name) -> None:
    """Print the work as a patch."""

    async def patch(git: Git, kept: list[Work]) -> str:
        found = await inspect(git, _choose(name, kept), kept)
        return await git("diff-tree", "--patch", "--find-renames", found.start, found.tip)

    if text := _in_repository(patch):
        typer.echo(strip_control_codes(text) if sys.stdout.isatty() else os.fsencode(text))


@work.command()
def merge(name: Name) -> None:
    """Merge the work into the branch that you are on, as `git merge` does."""

    async def target(git: Git, kept: list[Work]) -> tuple[Work, str]:
        chosen = _finished(_choose(name, kept))
        found = await inspect(git, chosen, kept)
        if found.tip == found.start and not found.is_merged:
            raise InputError(f"{chosen.name} has nothing that git can merge: see {chosen.folder}")
        if paths := await ignored_in_the_way(git, found.tip):
            raise InputError(
                f"{chosen.name} would replace your ignored {shorten(paths)}: move that away first"
            )
        if chosen.branch and await git.commit_of(chosen.ref) == found.tip:
            return chosen, chosen.branch
        if os.path.isdir(chosen.folder):
            # Put the worktree on the new commit, or its edits would still look unmerged.
            await git.at(chosen.folder)("reset", "--quiet", found.tip)
        return chosen, found.tip

    chosen, revision = _in_repository(target)
    if chosen.passed is False:
        _print(f"warning: {chosen.name} did not pass: see `hmz runs report {chosen.run}`", err=True)
    # The user's own git, with their hooks and signing.
    if subprocess.run(["git", "merge", "--no-edit", revision], check=False).returncode:
        raise typer.Exit(1)
    _print(f"To clean up: hmz work remove {shlex.quote(chosen.name)}")


@work.command()
def remove(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="A branch, a label or a folder.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Remove work that is not merged.")] = False,
    merged: Annotated[
        bool,
        typer.Option(
            "--merged", help="Remove all work that passed and is merged, except result branches."
        ),
    ] = False,
) -> None:
    """Remove the work's branch and worktree."""
    if name is not None and not merged:
        _in_repository(lambda git, kept: _remove_checked(git, _choose(name, kept), kept, force))
    elif name is not None or force or not merged:
        raise InputError("give either a NAME, or --merged alone")
    elif not _in_repository(_remove_merged):
        raise typer.Exit(1)


async def _remove_merged(git: Git, kept: list[Work]) -> bool:
    """Remove each piece that passed and is merged. Return False if one had to be kept."""
    # A result branch may be the user's own, as with backlog's `into`.
    passed = [one for one in kept if one.passed and one.name != one.gathered_on]
    local = [one for one in passed if not (one.is_live or one.host)]
    merged = [one for one in local if (await inspect(git, one, kept)).is_merged]
    if not merged:
        _print("No kept work has both passed and been merged.")
    is_all_removed = True
    for one in merged:
        try:
            await _remove_checked(git, one, kept, force=False)
        except (InputError, WorktreeError) as error:
            _print(f"kept {one.name}: {error}", err=True)
            is_all_removed = False
    return is_all_removed


async def _remove_checked(git: Git, chosen: Work, kept: list[Work], force: bool) -> None:
    """Remove the work and say so. Unless forced, raise `InputError` if any would be lost."""
    found = await inspect(git, _finished(chosen), kept)
    if not (found.is_merged or force):
        raise InputError(f"{chosen.name} has work that is not merged: merge it, or add --force")
    if chosen.has_worktree:
        await save_submodules(git.at(chosen.folder), chosen)
        if not force and (paths := await ignored_results(git.at(chosen.folder))):
            raise InputError(
                f"{shorten(paths)} in {chosen.folder} is ignored, so no branch has it: "
                "move what you want to keep, or add --force"
            )
    await _remove(git, chosen)
    _print(f"removed {' and '.join(filter(None, (chosen.branch, chosen.folder)))}")
    if not found.is_merged and found.tip != found.start:
        _print(f"To get it back, until git cleans up: git branch recovered {found.tip[:12]}")


def _in_repository(action: Callable[[Git, list[Work]], Awaitable[_T]]) -> _T:
    async def run() -> _T:
        hmz = Hmz()
        async with hmz.workspace() as here:
            git = Git(here.machine, here.workdir, WorktreeError)
            if await git.try_run("rev-parse", "--git-dir") is None:
                raise InputError(f"{here.workdir} is not in a git repository: cd to your project")
            return await action(git, await find_work(hmz, git))

    return asyncio.run(run())


async def _describe(git: Git, one: Work, kept: list[Work]) -> dict[str, Any]:
    status, diffstat = "running" if one.is_live else f"on {one.host}", ""
    if not (one.is_live or one.host):
        found = await inspect(git, one, kept)
        status = "merged" if found.is_merged else "unmerged"
        diffstat = (
            await diffstat_of(git, found.start, found.tip) if found.tip != found.start else ""
        )
    fields = ("branch", "folder", "host", "label", "run", "passed")
    return {name: getattr(one, name) for name in fields} | {"status": status, "diffstat": diffstat}


def _choose(name: str, kept: list[Work]) -> Work:
    folder = os.path.realpath(name)
    matches = [one for one in kept if name in (one.name, one.ref) or one.folder == folder]
    matches = matches or [one for one in kept if name and name in (one.label, one.call_label)]
    if not matches:
        match = near_match(name, [text for one in kept for text in (one.name, one.label)])
        hint = f"did you mean {match!r}?" if match else "see `hmz work list`"
        raise InputError(f"no kept work is called {name!r}: {hint}")
    if len(matches) > 1:
        names = ", ".join(one.name for one in matches)
        raise InputError(f"{len(matches)} have the label {name!r}: choose one of {names}")
    if host := matches[0].host:
        place = ", in ".join(filter(None, (host, matches[0].folder)))
        raise InputError(f"{name} is on {place}: use git there")
    return matches[0]


def _finished(chosen: Work) -> Work:
    if chosen.is_live:
        raise InputError(f"run {chosen.run} is still using {chosen.name}: stop it, or wait for it")
    return chosen


async def _remove(git: Git, chosen: Work) -> None:
    if chosen.folder and Path(git.folder).is_relative_to(chosen.folder):
        raise InputError(f"you are in {chosen.folder}: cd to your checkout first")
    for folder, ref in (await git.worktrees()).items():
        if ref == chosen.ref and folder != chosen.folder:
            raise InputError(f"{chosen.branch} is checked out in {folder}: switch branch there")
    if chosen.folder:
        await git.remove_worktree(chosen.folder)
        if Path(chosen.folder).parent.name == chosen.run:
            with suppress(OSError):
                os.rmdir(Path(chosen.folder).parent)
    if chosen.branch:
        await git("update-ref", "-d", chosen.ref)


def _print(text: str, *, err: bool = False) -> None:
    typer.echo(strip_control_codes(text), err=err)
