"""A project's `.hmz/config.toml`: finding it, what it may hold, and adding it to the user's.

The file may be a stranger's, and an agent can write it. So nothing in it may widen the fence,
reach an account, or loosen a limit of the user's.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from hmz.config._arguments import parse_agent
from hmz.config._settings import FlowSettings, Settings, SharedSettings, read_file
from hmz.flows import InputError

_FILE = Path(".hmz", "config.toml")
_USER_ONLY = "only your own config.toml may set this, since a project's may be a stranger's"


class ProjectSettings(SharedSettings):
    """The contents of a project's `.hmz/config.toml`."""

    @classmethod
    def explain_unknown(cls, key: str) -> str:
        return _USER_ONLY if key in Settings.model_fields else super().explain_unknown(key)


def find_project_file(folder: Path) -> Path:
    """Return the nearest project file up to the top of the repository, else `folder`'s own."""
    folders = [folder, *folder.parents]
    depth = next((depth for depth, one in enumerate(folders) if (one / ".git").exists()), 0)
    files = [one / _FILE for one in folders[: depth + 1]]
    return next((file for file in files if file.exists()), files[0])


def read_project_settings(file: Path) -> ProjectSettings:
    """Read a project's file, which need not exist. Raises `InputError` if it is invalid."""
    # Reading a pipe or a device, which a repository can link to, might never end.
    if file.exists() and not file.is_file():
        raise InputError(f"{file}: this is not a regular file")
    project = read_file(file, ProjectSettings)
    for name, table in project.plugins.items():
        for key, value in table.items():
            # A table called `image` would be a named container, with mounts and options.
            if (name, key) != ("container", "image") or isinstance(value, dict):
                raise InputError(f"{file}: plugins.{name}.{key}: {_USER_ONLY}")
    for key, agent in project.named_agents.items():
        if agent and _account(agent, f"{file}: {key}"):
            raise InputError(f"{file}: {key}: a project cannot name an account: give it with -a")
    return project


def with_project(user: Settings, project: ProjectSettings) -> Settings:
    """Return the user's settings with a project's over them. Of two limits, the stricter holds."""
    worktree = {key: value for key, value in vars(project.worktree).items() if value}
    merged: dict[str, Any] = {
        "agent": project.agent or user.agent,
        "budget": user.budget | project.budget,
        "worktree": replace(user.worktree, **worktree),
        "deny": tuple(dict.fromkeys((*user.deny, *project.deny))),
        "flows": user.flows
        | {
            name: flow_settings_over(user.flows.get(name, FlowSettings()), flow)
            for name, flow in project.flows.items()
        },
        "plugins": user.plugins
        | {name: user.plugins.get(name, {}) | table for name, table in project.plugins.items()},
    }
    for name in ("max_cost", "max_turns"):
        limits = (getattr(user, name), getattr(project, name))
        merged[name] = min((limit for limit in limits if limit is not None), default=None)
    return user.model_copy(update=merged)


def flow_settings_over(below: FlowSettings, above: FlowSettings) -> FlowSettings:
    """Return the arguments of both, with those of `above` winning."""
    tables = {name: table | getattr(above, name) for name, table in below}
    return FlowSettings.model_construct(**tables)


def _account(agent: str, where: str) -> str:
    try:
        return parse_agent(agent).account
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
