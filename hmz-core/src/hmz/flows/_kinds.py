"""The well-known names of CLIs and environment kinds. A plugin may use any other."""

from enum import StrEnum
from typing import Self


class KindName(str):
    """A name that the enums below lack: a string that has `value`, as their members do."""

    @property
    def value(self) -> str:
        return str(self)


class _Kind(StrEnum):
    # A flow that prints `agent.harness` must get what a plain string gives.
    __repr__ = str.__repr__

    @classmethod
    def named(cls, name: str) -> Self | KindName:
        """Return the member for `name`, so that `is` works, or else the name itself."""
        try:
            return cls(name)
        except ValueError:
            return KindName(name)


class HarnessKind(_Kind):
    """A CLI, as `-a` names it."""

    ACP = "acp"
    AGY = "agy"
    CLAUDE = "claude"
    CODEX = "codex"
    COPILOT = "copilot"
    CURSOR_AGENT = "cursor-agent"
    DSH = "dsh"
    FAKE = "fake"
    GEMINI = "gemini"
    GROK = "grok"
    KIMI = "kimi"
    MCODE = "mcode"
    MIMO = "mimo"
    OMP = "omp"
    OPENCODE = "opencode"
    PI = "pi"
    QWEN = "qwen"


class EnvBackendKind(_Kind):
    """A kind of environment, as `-e` names it."""

    DOCKER = "docker"
    LOCAL = "local"
    PODMAN = "podman"
    SLURM = "slurm"
    SSH = "ssh"
    WORKTREE = "worktree"
