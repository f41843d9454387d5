"""Warnings about the parts of the user's Claude Code settings that a session runs without."""

from hmz.plugins import Json, SetupWarnings


class SettingsMonitor:
    """Watches one process's messages. Its requests are sent with their subtype as their id."""

    def __init__(self, warnings: SetupWarnings) -> None:
        self._warnings = warnings
        self.has_pending_servers = False
        """Whether an MCP server was still starting when the CLI last listed them."""

    def handle(self, message: Json) -> None:
        match message:
            case {"type": "system", "subtype": "init", "mcp_servers": list(servers)}:
                self._check_servers(servers)
            case {"response": {"request_id": "mcp_status", "response": {"mcpServers": servers}}}:
                self._check_servers(servers)
            case {"response": {"request_id": "get_settings", "response": dict(settings)}}:
                self._check_sandbox(settings)

    def _check_servers(self, servers: list[Json]) -> None:
        self.has_pending_servers = any(one.get("status") == "pending" for one in servers)
        for one in servers:
            if one.get("status") == "failed":
                self._warnings.mcp_server_failed(one["name"], one.get("error"))

    def _check_sandbox(self, settings: Json) -> None:
        if _enables_sandbox(settings.get("effective")):
            self._warnings.warn(
                "claude's managed settings turn on its sandbox, which cannot run inside hmz's "
                "fence, so its commands may fail: pass --no-fence to use that sandbox instead"
            )
        elif any(_enables_sandbox(one.get("settings")) for one in settings.get("sources", ())):
            self._warnings.sandbox_overridden("sandbox.enabled")


def _enables_sandbox(settings: object) -> bool:
    match settings:
        case {"sandbox": {"enabled": True}}:
            return True
    return False
