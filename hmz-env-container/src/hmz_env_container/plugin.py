"""Registers the `docker` and `podman` environment kinds with hmz."""

from hmz.plugins import EnvExtensionSpec, EnvKindSpec, hookimpl

_KINDS = {"docker": "DockerKind", "podman": "PodmanKind"}


@hookimpl
def hmz_env_kinds() -> list[EnvKindSpec]:
    return [
        EnvKindSpec(
            name=name,
            implementation=f"hmz_env_container._kind:{kind}",
            is_local=True,
            is_isolated=True,
        )
        for name, kind in _KINDS.items()
    ]


@hookimpl
def hmz_env_extensions() -> list[EnvExtensionSpec]:
    remover = "hmz_env_container._home:HomeRemover"
    return [EnvExtensionSpec(name="container homes", implementation=remover, mixins=())]
