"""The subscriptions of Claude Code, Codex and Kimi Code. Every token and account is made up."""

import base64
import json
from datetime import UTC, datetime

from hmz_testkit.model import Reply
from hmz_testkit.sealed import CliSetup
from hmz_testkit.vendors._vendor import Vendor

_ACCOUNT_ID = "00000000-0000-4000-8000-000000000000"
_REFRESH_TOKEN = "made-up-refresh"

# The stand-in does not decompress requests.
_CODEX_CONFIG = """\
check_for_update_on_startup = false

[analytics]
enabled = false

[features]
apps = false
enable_request_compression = false
plugins = false
"""

_KIMI_CONFIG = """\
default_model = "kimi-code/k3"
telemetry = false

[providers."managed:kimi-code"]
type = "kimi"
base_url = "https://api.kimi.com/coding/v1"
api_key = ""

[providers."managed:kimi-code".oauth]
storage = "file"
key = "oauth/kimi-code"

[models."kimi-code/k3"]
provider = "managed:kimi-code"
model = "k3"
max_context_size = 1048576
"""


def _iso_time(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, UTC).isoformat().replace("+00:00", "Z")


class _Anthropic(Vendor):
    hosts = ("api.anthropic.com", "claude.ai", "platform.claude.com")
    # The last would also stop the requests for the usage page, which a real subscriber's CLI makes.
    api_key_variables = (
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_BASE_URL",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    )

    def new_token(self, expires_at: int) -> str:
        return f"sk-ant-oat01-{super().new_token(expires_at)}"

    def login(self, token: str, expires_at: int) -> CliSetup:
        oauth = {
            "accessToken": token,
            "refreshToken": _REFRESH_TOKEN,
            "expiresAt": expires_at * 1000,
            "scopes": ["user:inference", "user:profile"],
            "subscriptionType": "max",
        }
        account = {"accountUuid": _ACCOUNT_ID, "organizationUuid": _ACCOUNT_ID}
        settings = {"hasCompletedOnboarding": True, "oauthAccount": account}
        files = {
            ".claude/.credentials.json": json.dumps({"claudeAiOauth": oauth}),
            ".claude.json": json.dumps(settings),
        }
        return CliSetup({"DISABLE_AUTOUPDATER": "1"}, files)

    def usage_limit(self, resets_at: int) -> Reply:
        headers = {
            "anthropic-ratelimit-unified-status": "rejected",
            "anthropic-ratelimit-unified-representative-claim": "five_hour",
            "anthropic-ratelimit-unified-reset": str(resets_at),
        }
        message = "This request would exceed your account's rate limit. Please try again later."
        error = {"type": "rate_limit_error", "message": message}
        return Reply.json({"type": "error", "error": error}, 429, headers)

    def missing_model(self, model: str) -> Reply:
        error = {"type": "not_found_error", "message": f"model: {model}"}
        return Reply.json({"type": "error", "error": error}, 404)

    def page(self, path: str, limit_resets_at: int | None) -> object:
        if path != "/api/oauth/usage":
            return None
        if limit_resets_at is None:
            return {"five_hour": {"utilization": 1}}
        return {"five_hour": {"utilization": 100, "resets_at": _iso_time(limit_resets_at)}}


class _OpenAi(Vendor):
    hosts = ("api.openai.com", "auth.openai.com", "chatgpt.com")
    api_key_variables = ("OPENAI_API_KEY", "OPENAI_BASE_URL")

    def new_token(self, expires_at: int) -> str:
        """Return an unsigned JWT, because Codex reads the plan and the expiry from its token."""
        plan = {
            "chatgpt_account_id": _ACCOUNT_ID,
            "chatgpt_user_id": _ACCOUNT_ID,
            "chatgpt_plan_type": "plus",
        }
        claims = {"exp": expires_at, "email": "a@example.com", "https://api.openai.com/auth": plan}
        header, payload = (
            base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=")
            for part in ({"alg": "none"}, claims)
        )
        return f"{header}.{payload}.{super().new_token(expires_at)}"

    def login(self, token: str, expires_at: int) -> CliSetup:
        tokens = {
            "access_token": token,
            "id_token": token,
            "refresh_token": _REFRESH_TOKEN,
            "account_id": _ACCOUNT_ID,
        }
        now = datetime.now(UTC).isoformat()
        auth = json.dumps({"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": now})
        return CliSetup(files={".codex/auth.json": auth, ".codex/config.toml": _CODEX_CONFIG})

    def usage_limit(self, resets_at: int) -> Reply:
        headers = {
            "x-codex-primary-used-percent": "100",
            "x-codex-primary-window-minutes": "300",
            "x-codex-primary-reset-at": str(resets_at),
        }
        error = {
            "type": "usage_limit_reached",
            "message": "The usage limit has been reached",
            "plan_type": "plus",
            "resets_at": resets_at,
        }
        return Reply.json({"error": error}, 429, headers)

    def missing_model(self, model: str) -> Reply:
        detail = f"The '{model}' model is not supported when using Codex with a ChatGPT account."
        return Reply.json({"detail": detail}, 400)

    def page(self, path: str, limit_resets_at: int | None) -> object:
        if "/accounts/check" not in path:
            return None
        account = {
            "id": _ACCOUNT_ID,
            "name": "Sealed",
            "plan_type": "plus",
            "structure": "personal",
            "account_routing_override": "NO_CONSTRAINT",
            "workspace_backend_origin": "https://chatgpt.com",
        }
        return {
            "accounts": [account],
            "account_ordering": [_ACCOUNT_ID],
            "default_account_id": _ACCOUNT_ID,
        }


class _Moonshot(Vendor):
    hosts = ("api.kimi.com", "auth.kimi.com")

    def login(self, token: str, expires_at: int) -> CliSetup:
        credentials = {
            "access_token": token,
            "refresh_token": _REFRESH_TOKEN,
            "token_type": "Bearer",
            "scope": "kimi-code",
            "expires_at": expires_at,
            "expires_in": 900,
        }
        return CliSetup(
            files={
                ".kimi-code/credentials/kimi-code.json": json.dumps(credentials),
                ".kimi-code/config.toml": _KIMI_CONFIG,
            }
        )

    def usage_limit(self, resets_at: int) -> Reply:
        """Return a 403 without the reset time, which only the usage page has."""
        message = "You've reached your usage limit for this billing cycle."
        return Reply.json({"error": {"type": "access_terminated_error", "message": message}}, 403)

    def missing_model(self, model: str) -> Reply:
        message = f"Your current subscription does not have access to {model}."
        error = {"type": "invalid_authentication_error", "message": message}
        return Reply.json({"error": error}, 401)

    def page(self, path: str, limit_resets_at: int | None) -> object:
        if path != "/coding/v1/usages":
            return None
        if limit_resets_at is None:
            return {"usages": {"limit_5h": {"used_ratio": 0.01}}}
        return {"usages": {"limit_5h": {"used_ratio": 1, "reset_time": _iso_time(limit_resets_at)}}}


CLAUDE: Vendor = _Anthropic()
CODEX: Vendor = _OpenAi()
KIMI: Vendor = _Moonshot()
