"""The Copilot driver.

Sessions run in `copilot --headless`, because `copilot --acp` returns a provider's failure as the
answer. Each conversation has its own process, because only ending that ends a session's detached
commands.
"""

import asyncio

from hmz.flows import HarnessError
from hmz.plugins import (
    Answer,
    Conversation,
    Driver,
    Json,
    Machine,
    Prompt,
    Provider,
    Services,
    SessionSetup,
    SetupWarnings,
    TurnListener,
    failure_for_images,
    failure_for_mcp_server,
    limits,
    run_shielded,
)
from hmz_driver_copilot._cli import Cli
from hmz_driver_copilot._launch import chosen_model, launch, provider_parameter, session_parameters
from hmz_driver_copilot._routing import find_provider
from hmz_driver_copilot._turn import Turn

# Under the default `silence`, so that a server left in the background does not fail the turn.
_BACKGROUND_SECONDS = 600.0
_POLL_SECONDS = 0.1


class CopilotDriver(Driver):
    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self.warnings = SetupWarnings(services, "copilot")

    async def open(self, setup: SessionSetup, machine: Machine) -> Conversation:
        cli = await self.start(setup, machine, setup.resume, fork=setup.fork)
        return CopilotConversation(self, setup, machine, cli)

    async def billed_model(self, setup: SessionSetup, machine: Machine) -> str | None:
        return chosen_model(setup, machine) or None

    async def find_provider(self, setup: SessionSetup, machine: Machine) -> Provider:
        return find_provider(provider_parameter(setup, machine))

    async def start(
        self, setup: SessionSetup, machine: Machine, source: str | None, *, fork: bool = False
    ) -> Cli:
        """Start a process, and open the session in it."""
        parameters = await session_parameters(setup, machine)
        cli = Cli(await launch(setup, machine), self.services)
        try:
            await cli.open(parameters, source, fork=fork)
        except BaseException:
            await run_shielded(cli.rpc.aclose())
            raise
        return cli


class CopilotConversation(Conversation):
    def __init__(
        self, driver: CopilotDriver, setup: SessionSetup, machine: Machine, cli: Cli
    ) -> None:
        self._driver = driver
        self._setup = setup
        self._machine = machine
        self._cli = cli
        self._update_id()

    async def turn(self, prompt: Prompt, listener: TurnListener) -> Answer:
        if self._cli.rpc.lines.failure:
            await self.aclose()
            self._cli = await self._driver.start(self._setup, self._machine, self.id)
        cli = self._cli
        await self._require_mcp_servers()
        attachments = await self._attachments(prompt)
        turn = cli.turn = Turn(listener, self._driver.services, cli.waiter)
        try:
            await self._send(turn, prompt.text, attachments)
            await asyncio.gather(*turn.hook_tasks)
            while turn.steers and not cli.rpc.lines.failure:
                listener.round_ended()
                await asyncio.sleep(0)
                await self._send(turn, turn.steers.pop(0), [])
            return turn.answer()
        finally:
            turn.end()
            self._update_id()

    async def steer(self, text: str, *, queued: bool) -> bool:
        turn = self._cli.turn
        if not queued or turn is None or turn.has_answered or turn.status.is_stopping:
            return False
        turn.steers.append(text)
        return True

    async def aclose(self) -> None:
        await self._cli.rpc.aclose()
        if self._cli.is_compacting:
            self._driver.warnings.warn(
                "a copilot session closed before it reported a compaction, so budgets do not count "
                "that request"
            )

    def _update_id(self) -> None:
        self.id = self._cli.session if self._cli.is_saved else None

    async def _send(self, turn: Turn, text: str, attachments: list[Json]) -> None:
        """Send one prompt, and wait until Copilot is idle."""
        cli = self._cli

        def is_over() -> object:
            return turn.is_idle or turn.status.failure

        turn.is_idle = turn.has_answered = False
        # Copilot's parser refuses half of a surrogate pair.
        text = text.encode(errors="replace").decode()
        try:
            await cli.call("session.send", prompt=text, attachments=attachments)
            while not is_over():
                await cli.waiter.until(lambda: is_over() or turn.has_answered)
                await cli.waiter.until_or_timeout(
                    lambda: is_over() or not turn.has_answered, _BACKGROUND_SECONDS
                )
                if turn.has_answered and not is_over():
                    turn.listener.notice(
                        f"copilot's background work was still running {_BACKGROUND_SECONDS:g}s "
                        "after its answer, so hmz ended it",
                        "warning",
                    )
                    await self.aclose()
                    break
            if turn.status.failure:
                raise turn.status.failure
        except (asyncio.CancelledError, HarnessError):
            turn.status.end()
            await run_shielded(self._interrupt(turn))
            raise
        turn.raise_error()

    async def _interrupt(self, turn: Turn) -> None:
        await self._cli.abort(turn)
        await self.aclose()

    async def _require_mcp_servers(self) -> None:
        """Raise if one of the role's servers is missing, and warn of any of the user's."""
        for _ in range(round(limits.MCP_START_SECONDS / _POLL_SECONDS)):
            listed = (await self._cli.call("session.mcp.list"))["servers"]
            servers = {one["name"]: one for one in listed}
            required = (servers.get(name, {}) for name in self._setup.mcp_servers)
            if all(one.get("status") != "pending" for one in required):
                break
            await asyncio.sleep(_POLL_SECONDS)
        for name in self._setup.mcp_servers:
            server = servers.pop(name, {})
            if server.get("status") != "connected":
                # So that the next turn starts it again.
                await run_shielded(self.aclose())
                raise failure_for_mcp_server("copilot", name, server.get("error"))
        for name, server in servers.items():
            if server["status"] in ("failed", "needs-auth"):
                self._driver.warnings.mcp_server_failed(name, server.get("error"))

    async def _attachments(self, prompt: Prompt) -> list[Json]:
        if prompt.images:
            # The list is empty with the user's own provider, which is sent every image.
            current = (await self._cli.call("session.model.getCurrent")).get("modelId")
            for model in (await self._cli.call("session.model.list"))["list"]:
                supports = model.get("capabilities", {}).get("supports", {})
                if model.get("id") == current and not supports.get("vision"):
                    raise failure_for_images("copilot", current)
        return [
            {"type": "blob", "data": one.base64, "mimeType": one.media_type}
            for one in prompt.images
        ]
