"""Settings that point each agent CLI at the scripted model and turn off its other traffic."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class CliSetup:
    """The settings that point one CLI at the scripted model.

    In values and file contents, `$MODEL_URL` is replaced with the model's base URL.

    Attributes:
        variables: Environment variables to set.
        files: The text of each file to write, by its path under HOME.
    """

    variables: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)


_OPENAI = {"OPENAI_BASE_URL": "$MODEL_URL/v1", "OPENAI_API_KEY": "scripted"}

_CODEX_CONFIG = """\
model_provider = "scripted"
check_for_update_on_startup = false

[analytics]
enabled = false

[model_providers.scripted]
name = "scripted"
base_url = "$MODEL_URL/v1"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
"""

_KIMI_CONFIG = """\
default_model = "kimi-k2.5"
telemetry = false

[providers.scripted]
type = "kimi"
base_url = "$MODEL_URL/v1"
api_key = "scripted"

[models."kimi-k2.5"]
provider = "scripted"
model = "kimi-k2.5"
max_context_size = 262144
"""

_QWEN_SETTINGS = {
    "security": {"auth": {"selectedType": "openai"}},
    "model": {"name": "scripted"},
    "general": {"enableAutoUpdate": False},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
}

_OPENCODE_CONFIG = {
    "model": "scripted/scripted",
    "enabled_providers": ["scripted"],
    "autoupdate": False,
    "share": "disabled",
    "provider": {
        "scripted": {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": "$MODEL_URL/v1", "apiKey": "scripted"},
            "models": {"scripted": {}, "scripted-2": {}},
        }
    },
}

KNOWN_CLIS = {
    "claude": CliSetup(
        {
            "ANTHROPIC_BASE_URL": "$MODEL_URL",
            "ANTHROPIC_API_KEY": "scripted",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }
    ),
    "codex": CliSetup(_OPENAI, {".codex/config.toml": _CODEX_CONFIG}),
    "kimi": CliSetup(
        {"KIMI_CODE_NO_AUTO_UPDATE": "1", "KIMI_DISABLE_TELEMETRY": "1"},
        {".kimi-code/config.toml": _KIMI_CONFIG},
    ),
    "qwen": CliSetup(_OPENAI, {".qwen/settings.json": json.dumps(_QWEN_SETTINGS)}),
    "opencode": CliSetup(
        {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_LSP_DOWNLOAD": "1"},
        {".config/opencode/opencode.json": json.dumps(_OPENCODE_CONFIG)},
    ),
}
