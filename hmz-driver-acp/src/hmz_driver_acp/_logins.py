"""Where the tested ACP CLIs keep their logins and settings."""

from hmz.plugins import PROVIDER_VARIABLES, CliFolder, CliLogin

QWEN = CliLogin(
    ("OPENAI_*", "DASHSCOPE_API_KEY", "QWEN_MODEL"),
    (
        CliFolder(
            ".qwen",
            "QWEN_HOME",
            credentials=("oauth_creds.json",),
            settings=("settings.json", ".env", "QWEN.md"),
        ),
    ),
)
OPENCODE = CliLogin(
    (*PROVIDER_VARIABLES, "OPENCODE_API_KEY", "OPENCODE_DISABLE_*"),
    (
        CliFolder(".local/share", "XDG_DATA_HOME", credentials=("opencode/auth.json",)),
        CliFolder(".config", "XDG_CONFIG_HOME", settings=("opencode/*.json*", "opencode/*.md")),
        CliFolder(".cache", "XDG_CACHE_HOME", settings=("opencode/models.json",)),
    ),
)
GROK = CliLogin(
    ("XAI_*", "GROK_DISABLE_*"),
    (CliFolder(".grok", "GROK_HOME", credentials=("auth.json",), settings=("config.toml",)),),
)
GEMINI = CliLogin(
    ("GEMINI_API_KEY", "GEMINI_MODEL", "GOOGLE_API_KEY", "GOOGLE_GEMINI_*", "GOOGLE_CLOUD_PROJECT"),
    (
        CliFolder(
            "",
            "GEMINI_CLI_HOME",
            credentials=(".gemini/oauth_creds.json",),
            settings=(".gemini/settings.json", ".gemini/.env", ".gemini/GEMINI.md"),
        ),
    ),
)
