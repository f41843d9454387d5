"""Choosing a project's check and worktree set-up from all that it is built with."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hmz_flowverse_official.init._javascript import javascript_toolchain
from hmz_flowverse_official.init._makefile import make_command
from hmz_flowverse_official.init._project import Project, Toolchain
from hmz_flowverse_official.init._python import python_toolchain

_VARIABLE_FILES = (".env", ".env.local", ".env.test", ".env.test.local")


@dataclass(frozen=True, kw_only=True)
class Survey:
    """What `hmz init` found. An empty value means that it found none."""

    check: str
    setup: str
    copy: Sequence[str]
    notes: Sequence[str]


def survey(project: Project) -> Survey:
    """Read the project's files. Raises `InputError` if one that matters is malformed."""
    toolchains = list(_toolchains(project))
    notes = [note for toolchain in toolchains for note in toolchain.notes]
    tested = [toolchain for toolchain in toolchains if toolchain.test]
    # A `check` target is often only a linter, so it is the last resort.
    make = make_command(project, "test") or ("" if tested else make_command(project, "check"))
    if make:
        check = "".join(toolchain.prefix for toolchain in toolchains) + make
    else:
        check = " && ".join(toolchain.prefix + toolchain.test for toolchain in tested)
        toolchains = tested or toolchains

    if not check:
        notes.append("Found no test command, so wrote no check: add one that fails on bad work.")
    programs = [toolchain.program for toolchain in toolchains] + (["make"] if make else [])
    notes += [f"{name} is not on PATH: install it." for name in programs if not shutil.which(name)]
    if not project.git_says("rev-parse", "--verify", "HEAD"):
        notes.append("A worktree needs a git repository with a commit, and this folder has none.")
    return Survey(
        check=check,
        setup=" && ".join(toolchain.setup for toolchain in toolchains if toolchain.setup),
        copy=[
            name
            for name in _VARIABLE_FILES
            if (project.folder / name).is_file() and project.git_says("check-ignore", name)
        ],
        notes=notes,
    )


def _toolchains(project: Project) -> Iterator[Toolchain]:
    yield from filter(None, (python_toolchain(project), javascript_toolchain(project)))
    if project.has("Cargo.toml"):
        is_workspace = "workspace" in project.toml("Cargo.toml")
        test = "cargo test --workspace" if is_workspace else "cargo test"
        yield Toolchain(program="cargo", test=test)
    if project.has("go.mod"):
        yield Toolchain(program="go", test="go test ./...")
