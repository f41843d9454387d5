"""The dsh driver. Each conversation has its own process, started by its first turn."""

import uuid

from hmz.flows.errors import SessionLost
from hmz.plugins import (
    Answer,
    Conversation,
    Driver,
    FetchRouter,
    Machine,
    Prompt,
    Provider,
    RpcError,
    Services,
    SessionSetup,
    SetupWarnings,
    TurnListener,
    failure_for_images,
    run_shielded,
)
from hmz_driver_dsh._cli import Cli
from hmz_driver_dsh._launch import launch, probe
from hmz_driver_dsh._turn import Turn


class DshDriver(Driver):
    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._warnings = SetupWarnings(services, "dsh")
        self._router = FetchRouter(probe)

    async def open(self, setup: SessionSetup, machine: Machine) -> Conversation:
        return DshConversation(setup, machine, self.services, self._warnings, self._router)

    async def billed_model(self, setup: SessionSetup, machine: Machine) -> str | None:
        if setup.model:
            return setup.model.split("/", 1)[-1]
        cli = Cli(await launch(setup, machine, self._warnings, self._router), self.services)
        try:
            await cli.start(setup)
        finally:
            await run_shielded(cli.rpc.aclose())
        return str(cli.route["model"])

    async def find_provider(self, setup: SessionSetup, machine: Machine) -> Provider:
        return await self._router.find_provider(setup, machine)


class DshConversation(Conversation):
    """`id` is dsh's own session id."""

    def __init__(
        self,
        setup: SessionSetup,
        machine: Machine,
        services: Services,
        warnings: SetupWarnings,
        router: FetchRouter,
    ) -> None:
        self.id = setup.resume
        self._session = setup.resume or ""
        self._setup = setup
        self._machine = machine
        self._services = services
        self._warnings = warnings
        self._router = router
        self._cli: Cli | None = None

    async def turn(self, prompt: Prompt, listener: TurnListener) -> Answer:
        if self._cli and self._cli.rpc.lines.failure:
            await self.aclose()
        self._cli = cli = self._cli or await self._start()
        if prompt.images and "image" not in (await cli.command("modalities", **cli.route) or ()):
            raise failure_for_images("dsh", cli.route["model"])
        cli.turn = turn = Turn(cli, self._session, prompt, listener, self._services)
        try:
            return await turn.answer()
        finally:
            turn.calls.end()
            cli.turn = None
            if turn.has_started:
                self.id = self._session

    async def steer(self, text: str, *, queued: bool) -> bool:
        turn = self._cli.turn if self._cli else None
        return queued and turn is not None and await turn.steer(text)

    async def aclose(self) -> None:
        if self._cli:
            await self._cli.rpc.aclose()
            self._cli = None

    async def _start(self) -> Cli:
        process = await launch(self._setup, self._machine, self._warnings, self._router)
        cli = Cli(process, self._services)
        try:
            await cli.start(self._setup)
            if self.id:
                await self._resume(cli)
            else:  # An earlier process may have stored an empty session under the last name.
                self._session = f"session-{uuid.uuid4()}"
            # This creates a new session, and moves a resumed one.
            folder = {"sessionId": self._session, "path": self._setup.workdir}
            await cli.rpc.call("session/working-directory/set", folder)
        except BaseException:
            await run_shielded(cli.rpc.aclose(grace=0))
            raise
        return cli

    async def _resume(self, cli: Cli) -> None:
        try:
            await cli.rpc.call("session/resume", {"sessionId": self._session})
        except RpcError as error:
            if f'session "{self._session}" not found' in str(error):
                raise SessionLost(f"dsh: {error}") from None
            raise
