"""What points each agent CLI at the scripted model, and keeps it from calling anywhere else."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class CliSetup:
    """A CLI's variables, and its files by their paths under HOME.

    In both, `$MODEL_URL` stands for the scripted model's base URL.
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
