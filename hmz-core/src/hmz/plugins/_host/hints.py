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
ENV_DISTRIBUTIONS = {
    "local": "hmz-env-local",
    "worktree": "hmz-env-worktree",
    "ssh": "hmz-env-remote",
    "slurm": "hmz-env-remote",
    "docker": "hmz-env-container",
    "podman": "hmz-env-container",
}
MIXIN_DISTRIBUTIONS = {
    "GitWorktreeEnvMixin": "hmz-env-worktree",
    "GitEnvMixin": "hmz-env-worktree",
    "GitRepoEnvMixin": "hmz-env-worktree",
    "TemporaryClonedDirEnvMixin": "hmz-env-worktree",
    "ScratchDirEnvMixin": "hmz-env-worktree",
}
SOURCE_DISTRIBUTIONS = {
    "local": "hmz-flowverse-local",
    "official": "hmz-flowverse-official",
    "git": "hmz-flowverse-git",
}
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
SWITCH_DISTRIBUTIONS = {"gateway": "hmz-gateway"}
HOSTS_DISTRIBUTION = SWITCH_DISTRIBUTIONS["gateway"]
DEFAULT_ENV_DISTRIBUTION = ENV_DISTRIBUTIONS["local"]
FAKES_DISTRIBUTION = DRIVER_DISTRIBUTIONS["fake"]
PROBES_DISTRIBUTION = COMMAND_DISTRIBUTIONS["new"]
PROMPT_DISTRIBUTION = "hmz-tui"
FIRST_FLOW_DISTRIBUTIONS = (SOURCE_DISTRIBUTIONS["local"], SOURCE_DISTRIBUTIONS["official"])
DISTRIBUTIONS = {
    *DRIVER_DISTRIBUTIONS.values(),
    *ENV_DISTRIBUTIONS.values(),
    *SOURCE_DISTRIBUTIONS.values(),
    *COMMAND_DISTRIBUTIONS.values(),
    *SWITCH_DISTRIBUTIONS.values(),
}
