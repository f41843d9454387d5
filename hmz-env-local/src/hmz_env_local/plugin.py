"""Registers the `local` environment kind with hmz."""

from hmz.plugins import EnvKindSpec, hookimpl


@hookimpl
def hmz_env_kinds() -> list[EnvKindSpec]:
    return [
        EnvKindSpec(
            name="local",
            implementation="hmz_env_local._local:LocalKind",
            is_local=True,
            is_default=True,
        )
    ]
