"""The distribution that provides each well-known name, for "install X" messages."""

DRIVER_DISTRIBUTIONS = {
    "claude": "hmz-driver-claude",
    "codex": "hmz-driver-codex",
    "copilot": "hmz-driver-copilot",
    "kimi": "hmz-driver-kimi",
    "qwen": "hmz-driver-acp",
    "opencode": "hmz-driver-acp",
    "grok": "hmz-driver-acp",
    "gemini": "hmz-driver-acp",
    "cursor-agent": "hmz-driver-acp",
    "mcode": "hmz-driver-acp",
    "mimo": "hmz-driver-acp",
    "agy": "hmz-driver-acp",
    "pi": "hmz-driver-pi",
    "omp": "hmz-driver-pi",
    "dsh": "hmz-driver-dsh",
    "fake": "hmz-driver-fake",
}
"""By the CLI's name in `-a`."""
ENV_DISTRIBUTIONS = {
    "local": "hmz-env-local",
    "worktree": "hmz-env-worktree",
    "ssh": "hmz-env-remote",
    "slurm": "hmz-env-remote",
    "docker": "hmz-env-container",
    "podman": "hmz-env-container",
}
"""By the kind's name in `-e`."""
MIXIN_DISTRIBUTIONS = {
    "GitWorktreeEnvMixin": "hmz-env-worktree",
    "GitEnvMixin": "hmz-env-worktree",
    "GitRepoEnvMixin": "hmz-env-worktree",
    "TemporaryClonedDirEnvMixin": "hmz-env-worktree",
    "ScratchDirEnvMixin": "hmz-env-worktree",
}
"""By the name of an environment mixin."""
SOURCE_DISTRIBUTIONS = {
    "local": "hmz-flowverse-local",
    "official": "hmz-flowverse-official",
    "git": "hmz-flowverse-git",
}
"""By the name of a place or flow source."""
COMMAND_DISTRIBUTIONS = {
    "attach": "hmz-tui",
    "demo": "hmz-driver-fake",
    "init": "hmz-flowverse-official",
    "new": "hmz-testkit",
    "notify": "hmz-notify",
    "verse": "hmz-flowverse-git",
    "web": "hmz-web",
    "work": "hmz-env-worktree",
}
"""By the name of a subcommand."""
SWITCH_DISTRIBUTIONS = {"gateway": "hmz-gateway"}
"""By the name of a plugin that a flag turns on."""
HOSTS_DISTRIBUTION = SWITCH_DISTRIBUTIONS["gateway"]
"""Enforces a role's `_hosts`."""
DEFAULT_ENV_DISTRIBUTION = ENV_DISTRIBUTIONS["local"]
"""Opens the folder that a run is started in."""
FAKES_DISTRIBUTION = DRIVER_DISTRIBUTIONS["fake"]
"""Provides `hmz.sdk.fakes`."""
PROBES_DISTRIBUTION = COMMAND_DISTRIBUTIONS["new"]
"""Provides the probes of `hmz doctor --probe`."""
PROMPT_DISTRIBUTION = "hmz-tui"
"""Provides the prompt, which `hmz` opens when it is given no subcommand."""
FIRST_FLOW_DISTRIBUTIONS = (SOURCE_DISTRIBUTIONS["local"], SOURCE_DISTRIBUTIONS["official"])
"""Those to suggest when no flow source is installed."""
DISTRIBUTIONS = {
    *DRIVER_DISTRIBUTIONS.values(),
    *ENV_DISTRIBUTIONS.values(),
    *SOURCE_DISTRIBUTIONS.values(),
    *COMMAND_DISTRIBUTIONS.values(),
    *SWITCH_DISTRIBUTIONS.values(),
}
"""Every well-known distribution."""
