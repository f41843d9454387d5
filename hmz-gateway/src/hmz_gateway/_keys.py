"""Finding the variables that hold a model provider's key."""

import re
from collections.abc import Mapping

_KEY = re.compile(
    "(AI_GATEWAY|ANTHROPIC(_AWS|_FOUNDRY)?|AZURE(_OPENAI)?|BAILIAN_CODING_PLAN|CEREBRAS|CODEX"
    "|COHERE|COPILOT_PROVIDER|CURSOR|DASHSCOPE|DEEPINFRA|DEEPSEEK|FIREWORKS|GEMINI"
    "|GOOGLE(_GENERATIVE_AI)?|GROK|GROQ|KIMI(_MODEL)?|MINIMAX|MISTRAL|MOONSHOT|OPENAI|OPENCODE"
    "|OPENROUTER|PERPLEXITY|QWEN|TOGETHER|XAI|ZAI|ZHIPU)_(API_KEY|ADMIN_KEY|AUTH_TOKEN|BEARER_TOKEN)"
    "|AWS_BEARER_TOKEN_BEDROCK"
)
_LOGINS = {"claude": "CLAUDE_CODE_OAUTH_TOKEN", "codex": "CODEX_ACCESS_TOKEN"}
# A local server takes any word as its key, and that word may be in many variables.
_SHORTEST_SECRET = 16


def key_variables(variables: Mapping[str, str], key: str | None, harness: str) -> frozenset[str]:
    """Return the names of providers' keys, and of whatever holds the session's own `key`.

    A CLI without a key keeps its own login.
    """
    logins = {name for cli, name in _LOGINS.items() if key or cli != harness}
    return frozenset(
        name
        for name, value in variables.items()
        if _KEY.fullmatch(name) or name in logins or (is_secret(key) and str(key) in value)
    )


def is_secret(key: str | None) -> bool:
    return key is not None and len(key) >= _SHORTEST_SECRET
