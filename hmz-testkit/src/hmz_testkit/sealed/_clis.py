"""Settings that point each agent CLI at the scripted model and turn off its other traffic."""

import json
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from hmz.plugins import CliSetup, Plugins, PluginSettings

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

# These can be sealed without their drivers. Any other CLI's setup is its `DriverSpec.sealed`.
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


@cache
def cli_setups() -> Mapping[str, CliSetup]:
    """Return the setup of every CLI that can be sealed, by the name of its program."""
    drivers = Plugins.installed(PluginSettings(file=Path(os.devnull))).drivers.values()
    return KNOWN_CLIS | {one.program or one.name: one.sealed for one in drivers if one.sealed}
