"""What points Grok Build and Gemini CLI at hmz-testkit's scripted model."""

import json

from hmz.plugins import CliSetup

_GROK_CONFIG = """\
[models]
default = "scripted"

[features]
telemetry = false
remote_fetch = false

[model.scripted]
model = "scripted"
base_url = "$MODEL_URL/v1"
api_key = "scripted"
api_backend = "chat_completions"
context_window = 200000
"""
_GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "model": {"name": "scripted"},
    "general": {"enableAutoUpdate": False},
    "privacy": {"usageStatisticsEnabled": False},
}

GROK = CliSetup({"GROK_DISABLE_AUTOUPDATER": "1"}, {".grok/config.toml": _GROK_CONFIG})
GEMINI = CliSetup(
    {"GOOGLE_GEMINI_BASE_URL": "$MODEL_URL", "GEMINI_API_KEY": "scripted"},
    {".gemini/settings.json": json.dumps(_GEMINI_SETTINGS)},
)
