"""Registers the `worktree` environment kind and its mixins with hmz."""

from hmz.flows import (
    GitEnvMixin,
    GitRepoEnvMixin,
    GitWorktreeEnvMixin,
    ScratchDirEnvMixin,
    TemporaryClonedDirEnvMixin,
)
from hmz.plugins import CommandSpec, EnvExtensionSpec, EnvKindSpec, hookimpl


@hookimpl
def hmz_env_kinds() -> list[EnvKindSpec]:
    return [
        EnvKindSpec(
            name="worktree", implementation="hmz_env_worktree._kind:WorktreeKind", is_local=True
        )
    ]


@hookimpl
def hmz_env_extensions() -> list[EnvExtensionSpec]:
    return [
        EnvExtensionSpec(
            name="worktree",
            implementation="hmz_env_worktree._extension:WorktreeExtension",
            mixins=(
                GitWorktreeEnvMixin,
                GitEnvMixin,
                GitRepoEnvMixin,
                TemporaryClonedDirEnvMixin,
                ScratchDirEnvMixin,
            ),
        )
    ]


@hookimpl
def hmz_commands() -> list[CommandSpec]:
    return [
        CommandSpec(
            name="work",
            implementation="hmz_env_worktree._work.command:work",
            help="List, compare, merge or remove the worktrees and branches that runs kept.",
        )
    ]
