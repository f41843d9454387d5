"""What a CLI needs from this machine in order to run where it cannot see it, as in a container."""

from collections.abc import Mapping
from dataclasses import dataclass, field

PROVIDER_VARIABLES = (
    *("ANTHROPIC_*", "OPENAI_*", "AZURE_OPENAI_*", "OPENROUTER_*", "DEEPSEEK_*", "MOONSHOT_*"),
    *("GEMINI_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY", "GROQ_API_KEY", "MISTRAL_API_KEY"),
    "XAI_API_KEY",
)
"""The keys and base URLs of the well-known model providers, for a CLI that can use any of them."""


@dataclass(frozen=True)
class CliFolder:
    """A folder in which a CLI keeps the user's files. Files are named by globs within it."""

    default: str
    """Its path under the home folder."""
    variable: str = ""
    """The environment variable that names another folder in its place."""
    credentials: tuple[str, ...] = field(default=(), kw_only=True)
    """JSON files that the CLI rewrites when it renews its login."""
    settings: tuple[str, ...] = field(default=(), kw_only=True)
    """The other files that configure the CLI."""


@dataclass(frozen=True)
class CliLogin:
    """The variables and files that sign a CLI in and set it up. Leave out its history."""

    variables: tuple[str, ...] = ()
    """Names, with `*` as a wildcard."""
    folders: tuple[CliFolder, ...] = ()


@dataclass(frozen=True, kw_only=True)
class RunCli:
    """A CLI and account that fills one of a run's agent roles, or is a fallback for one."""

    name: str
    programs: tuple[str, ...]
    """The CLI's own program, and then any others that its driver needs."""
    login: CliLogin
    account_variables: Mapping[str, str] = field(default_factory=dict, repr=False)
