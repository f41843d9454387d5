"""Registers the `ssh` and `slurm` environment kinds with hmz."""

from hmz.plugins import EnvKindSpec, hookimpl


@hookimpl
def hmz_env_kinds() -> list[EnvKindSpec]:
    return [
        EnvKindSpec(name="ssh", implementation="hmz_env_remote._ssh:SshKind"),
        EnvKindSpec(name="slurm", implementation="hmz_env_remote._slurm:SlurmKind"),
    ]
