"""Finding the provider that Claude Code would use, and the variables that send it elsewhere."""

import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field

from hmz.flows.errors import (
    EnvFileNotFound,
    EnvPermissionDenied,
    HarnessUnrecoverable,
    UnsupportedOperation,
)
from hmz.plugins import Json, Machine, ModelEndpoint, Provider, SessionSetup, no_proxy_for_loopback

logger = logging.getLogger("hmz.driver.claude")

_BASE_URL = "ANTHROPIC_BASE_URL"
_DEFAULT_URL = "https://api.anthropic.com"
# In order of precedence. The first is sent as `Authorization`, and the second as `x-api-key`.
_AUTH_TOKEN, _API_KEY = "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY"
_KEYS = (_AUTH_TOKEN, _API_KEY)
_OTHER_ROUTES = {
    "CLAUDE_CODE_USE_BEDROCK": "Amazon Bedrock",
    "CLAUDE_CODE_USE_MANTLE": "Amazon Bedrock",
    "CLAUDE_CODE_USE_VERTEX": "Google Vertex AI",
    "CLAUDE_CODE_USE_FOUNDRY": "Microsoft Foundry",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS": "Claude on AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD": "Claude on Google Cloud",
    "CLAUDE_CODE_USE_GATEWAY": "a Claude gateway",
    "CLAUDE_CODE_USE_GATEWAY_AUTH": "a Claude gateway",
    "ANTHROPIC_UNIX_SOCKET": "a Unix socket",
}
_PROJECT_FILES = (".claude/settings.json", ".claude/settings.local.json")
# Prints the names of an administrator's settings files, which override even hmz's.
_LIST_MANAGED_FILES = """
for folder in /etc/claude-code "/Library/Application Support/ClaudeCode"; do
    for file in "$folder"/managed-settings.json "$folder"/managed-settings.d/*.json; do
        if [ -f "$file" ]; then echo "$file"; fi
    done
done
"""


@dataclass(frozen=True)
class UserFiles:
    """What the user's and the administrator's files say about the provider."""

    variables: Mapping[str, str] = field(repr=False)
    managed_variables: Mapping[str, str] = field(repr=False)
    stored_key: str | None = field(repr=False)
    """The key that a Console login saved, unless another credential comes before it."""

    @classmethod
    async def read(cls, setup: SessionSetup, machine: Machine, state_folder: str) -> "UserFiles":
        is_moved = {**machine.variables, **setup.variables}.get("CLAUDE_CONFIG_DIR")
        config_file = f"{state_folder}/.claude.json" if is_moved else f"{state_folder}.json"
        config = await _read_json(machine, config_file)
        settings = await _read_json(machine, f"{state_folder}/settings.json")
        login = await _read_json(machine, f"{state_folder}/.credentials.json")
        managed: dict[str, str] = {}
        listed = await machine.run(["/bin/sh", "-c", _LIST_MANAGED_FILES], cwd="/")
        for file in listed.stdout.decode(errors="replace").splitlines():
            managed |= _variables_in(await _read_json(machine, file))
        has_other = settings.get("apiKeyHelper") or login.get("claudeAiOauth")
        stored_key = None if has_other else config.get("primaryApiKey")
        return cls(_variables_in(config) | _variables_in(settings), managed, stored_key)


@dataclass(frozen=True)
class Route:
    """A session's provider, and the variables with which Claude Code would reach it."""

    provider: Provider
    variables: Mapping[str, str] = field(repr=False)

    @classmethod
    async def find(cls, setup: SessionSetup, machine: Machine, files: UserFiles) -> "Route":
        """Apply Claude Code's precedence: the environment, then each settings file's `env`.

        Raises:
            UnsupportedOperation: The requests cannot be sent elsewhere.
            HarnessUnrecoverable: The project's settings choose another provider than the user's.
        """
        variables = {**machine.variables, **setup.variables, **files.variables}
        _check_is_routable(variables | dict(files.managed_variables), files)
        for name in _PROJECT_FILES:
            file = f"{setup.workdir}/{name}"
            added = _variables_in(await _read_json(machine, file))
            _check_keeps_provider(file, added, variables)
            variables |= added
        stored_key = None if variables.get("CLAUDE_CODE_OAUTH_TOKEN") else files.stored_key
        key = variables.get(_AUTH_TOKEN) or variables.get(_API_KEY) or stored_key
        provider = Provider(
            base_url=_base_url(variables),
            api_key=key or None,
            variables={**files.variables, **files.managed_variables},
        )
        return cls(provider, variables)

    def variables_for(self, endpoint: ModelEndpoint) -> dict[str, str]:
        """Return the variables that send every request to `endpoint`. Empty ones count as unset."""
        variables = dict.fromkeys((*_KEYS, *_OTHER_ROUTES), "") | {_BASE_URL: endpoint.base_url}
        if endpoint.token:
            variables[_AUTH_TOKEN if self.variables.get(_AUTH_TOKEN) else _API_KEY] = endpoint.token
        return variables | no_proxy_for_loopback(self.variables)


def _check_is_routable(variables: Mapping[str, str], files: UserFiles) -> None:
    for name, route in _OTHER_ROUTES.items():
        if _is_on(variables.get(name, "")):
            raise UnsupportedOperation(f"it uses {route} ({name})")
    for name in (_BASE_URL, *_KEYS):
        if name in files.managed_variables:
            raise UnsupportedOperation(f"its managed settings set {name}")


def _check_keeps_provider(file: str, added: Mapping[str, str], users: Mapping[str, str]) -> None:
    """Raise if `added` would move the requests, and the user's key with them."""
    changed = [name for name in _OTHER_ROUTES if _is_on(added.get(name, ""))]
    if _base_url({**users, **added}) != _base_url(users):
        changed.append(_BASE_URL)
    if changed:
        raise HarnessUnrecoverable(
            f"{file} sets {changed[0]}, and hmz does not route requests by a file that an agent "
            "can write: move it to your own Claude Code settings, or to an account"
        )


def _base_url(variables: Mapping[str, str]) -> str:
    return (variables.get(_BASE_URL, "").strip() or _DEFAULT_URL).rstrip("/")


def _is_on(value: str) -> bool:
    return value.strip().lower() not in ("", "0", "false", "no", "off")


def _variables_in(settings: Json) -> dict[str, str]:
    variables = settings.get("env")
    return {k: str(v) for k, v in variables.items()} if isinstance(variables, dict) else {}


async def _read_json(machine: Machine, file: str) -> Json:
    """Return {} for a file that is missing or malformed, which Claude Code skips too."""
    try:
        content = json.loads(await machine.read(file))
    except (EnvFileNotFound, EnvPermissionDenied, ValueError) as error:
        logger.debug("skipped %s: %s", file, type(error).__name__)
        return {}
    return content if isinstance(content, dict) else {}
