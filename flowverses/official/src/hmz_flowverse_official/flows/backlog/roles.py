"""What a backlog is given: its agents, its repository and its params."""

from typing import NotRequired

from pydantic import Field

from hmz.flows import (
    Agent,
    AgentCollection,
    BashEnvMixin,
    Env,
    EnvCollection,
    FilesEnvMixin,
    FlowParams,
    GitRepoEnvMixin,
    GitWorktreeEnvMixin,
    LocalEnv,
    Permission,
    PermissionKind,
)


class Coder(Agent):
    """Any CLI. If it can ask questions, they go to the user, and only its own task waits."""

    _asks_person = True


class Reviewer(Agent):
    """A read-only agent, so that it cannot change the work it reviews."""

    _permission = Permission(local=PermissionKind.READ)


class Agents(AgentCollection):
    coder: Coder
    reviewer: NotRequired[Reviewer]


class Workspace(Env, BashEnvMixin, FilesEnvMixin, GitRepoEnvMixin, GitWorktreeEnvMixin):
    """A git checkout on any machine. The flow does not change its files."""


class Here(Workspace, LocalEnv):
    """The run's folder, where the list is looked for first. It is the default workspace."""


class Envs(EnvCollection):
    workspace: NotRequired[Workspace]
    here: Here


class Params(FlowParams):
    check: str = Field(pattern=r"\S", description="A shell line that exits 0 for good work")
    jobs: int = Field(default=3, ge=1, description="How many tasks to work on at once")
    rounds: int = Field(default=5, ge=1, description="Maximum number of coder turns for a task")
    each: float | None = Field(default=None, gt=0, description="US dollars for one task")
    into: str = Field(default="", description="The branch to gather the work on; else a new one")
    publish: str = Field(default="", description="A shell line to run for each merged task")
    timeout: float = Field(default=1800, ge=0, description="Seconds for each check; 0 is no limit")
