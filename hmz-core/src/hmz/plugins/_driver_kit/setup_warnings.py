"""Warnings about the user's own CLI settings, which every session of a run would repeat."""

from hmz.plugins._driver_kit.failures import one_line
from hmz.plugins._services import Services


class SetupWarnings:
    """Shows each warning about a CLI's own settings once. A driver keeps one for the run."""

    def __init__(self, services: Services, cli: str) -> None:
        self._services = services
        self._cli = cli
        self._given: set[str] = set()

    def warn(self, text: str, *, key: str = "") -> None:
        """Show `text`, unless a warning with the same `key`, or else text, has been shown."""
        if (key or text) not in self._given:
            self._given.add(key or text)
            self._services.notify(text, "warning")

    def mcp_server_failed(self, name: str, reason: str | None = None) -> None:
        """Say that one of the user's MCP servers did not start."""
        text = f"{self._cli}'s MCP server {name!r} did not start, so its tools are missing"
        self.warn(f"{text}: {one_line(reason)}" if reason else text, key=text)

    def sandbox_overridden(self, setting: str) -> None:
        """Say that the driver turned off the sandbox that the user's `setting` asks for."""
        self.warn(
            f"{self._cli}'s own sandbox ({setting}) cannot run inside hmz's fence, so it is off "
            "for this run, along with its network rules. The fence limits writes instead"
        )
