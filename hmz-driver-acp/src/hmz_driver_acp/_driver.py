"""The ACP driver.

Each conversation has its own process. Ending it is the only reliable way to end a session's
commands, and the CLIs read their tools, skills and folder once for the whole process.
"""

import asyncio
from collections.abc import Sequence

from hmz.flows import PermissionKind
from hmz.flows.errors import HarnessError, HarnessUnrecoverable, UnsupportedOperation
from hmz.plugins import (
    Answer,
    Conversation,
    Driver,
    Image,
    Machine,
    Prompt,
    Provider,
    Services,
    SessionSetup,
    SetupWarnings,
    TurnListener,
    UnreadableMessage,
    run_shielded,
)
from hmz_driver_acp._cli import Cli
from hmz_driver_acp._profile import OpenSession, Profile
from hmz_driver_acp._resume_token import ResumeToken
from hmz_driver_acp._turn import Turn

_CANCEL_SECONDS = 3.0


class AcpDriver(Driver):
    def __init__(self, services: Services, profile: Profile, cli_type: type[Cli] = Cli) -> None:
        super().__init__(services)
        self._cli_type = cli_type
        self.profile = profile
        self.warnings = SetupWarnings(services, profile.name)
        self._first_start_lock = asyncio.Lock()
        self._started_on: set[Machine] = set()

    async def open(self, setup: SessionSetup, machine: Machine) -> Conversation:
        name = self.profile.name
        supports_offline = self.profile.supports_offline or self.profile.offline_arguments
        if setup.fence.permission.online is PermissionKind.NONE and not supports_offline:
            self.warnings.warn(
                f"{name} keeps its web tools under online=NONE: if flags can disable them, set "
                f"`offline_arguments` under [plugins.acp.{name}] in {self.services.settings.file}"
            )
        source = ResumeToken.parse(setup.resume) if setup.resume else None
        if source and source.workdir != setup.workdir:
            raise UnsupportedOperation(
                f"{name} cannot move a session from the folder where it started, {source.workdir}: "
                f"spawn a new one for {setup.workdir}"
            )
        cli = await self.start(setup, machine, source, fork=setup.fork)
        return AcpConversation(self, setup, machine, cli, bool(source and source.has_replies))

    async def billed_model(self, setup: SessionSetup, machine: Machine) -> str | None:
        if setup.model:
            return setup.model
        # Only an open session says which model the CLI's settings and login select.
        cli = await self.start(setup, machine, None)
        await run_shielded(cli.aclose())
        return cli.model or None

    async def find_provider(self, setup: SessionSetup, machine: Machine) -> Provider:
        if self.profile.find_provider is None:
            return await super().find_provider(setup, machine)
        # It may start the CLI, for the first time.
        async with self._first_start_lock:
            return await self.profile.find_provider(setup, machine)

    async def start(
        self,
        setup: SessionSetup,
        machine: Machine,
        source: ResumeToken | None,
        *,
        fork: bool = False,
    ) -> Cli:
        """Start a process, and open the session in it."""
        # A CLI's first start may create or migrate its database, which two cannot do at once.
        async with self._first_start_lock:
            if machine not in self._started_on:
                cli = await self._start(setup, machine, source, fork)
                self._started_on.add(machine)
                return cli
        return await self._start(setup, machine, source, fork)

    async def _start(
        self, setup: SessionSetup, machine: Machine, source: ResumeToken | None, fork: bool
    ) -> Cli:
        launch = await self.profile.launch(setup, machine)
        if launch.overridden_sandbox:
            self.warnings.sandbox_overridden(launch.overridden_sandbox)
        process = await setup.launch(
            machine,
            launch.argv,
            variables=launch.variables,
            readable=launch.readable,
            writable=launch.writable,
        )
        cli = self._cli_type(process, self.profile, self.services, self.warnings)
        try:
            if warning := await cli.open(setup, machine, source, fork):
                self.warnings.warn(warning)
        except BaseException:
            await run_shielded(cli.aclose())
            raise
        return cli


class AcpConversation(Conversation):
    def __init__(
        self, driver: AcpDriver, setup: SessionSetup, machine: Machine, cli: Cli, has_replies: bool
    ) -> None:
        self._driver = driver
        self._setup = setup
        self._machine = machine
        self._cli = cli
        self._update_id(has_replies)

    async def turn(self, prompt: Prompt, listener: TurnListener) -> Answer:
        driver = self._driver
        if self._cli.rpc.lines.failure and self._cli.can_resume:
            await self._cli.aclose()
            self._cli = await driver.start(self._setup, self._machine, self._resume_token)
        await self._check(prompt)
        turn = Turn(driver.profile, listener, driver.services, self._setup.mcp_servers)
        self._cli.turn, turn.has_unsent_images = turn, bool(prompt.images)
        try:
            stop_reason = await self._send_prompt(turn, prompt.text, prompt.images)
            while reasons := turn.next_prompt():
                # An agent that keeps retrying a refused tool must not outlast a graceful budget.
                listener.round_ended()
                await asyncio.sleep(0)
                stop_reason = await self._send_prompt(turn, reasons)
            await turn.tools.wait_for_hooks()
            return turn.answer(stop_reason)
        finally:
            turn.status.end()
            turn.tools.finish_all()
            self._cli.warn_of_failed_servers()
            self._update_id(self._resume_token.has_replies or turn.has_replies)

    async def steer(self, text: str, *, queued: bool) -> bool:
        return queued and await self._cli.steer(text)

    async def aclose(self) -> None:
        try:
            await self._cli.report_remaining_usage()
        except UnreadableMessage as error:
            self._driver.warnings.warn(str(error))
        await self._cli.aclose()

    async def _check(self, prompt: Prompt) -> None:
        cli, profile = self._cli, self._driver.profile
        session = OpenSession(
            rpc=cli.rpc, id=cli.session, model=cli.model, setup=self._setup, machine=self._machine
        )
        try:
            if profile.require_servers:
                await profile.require_servers(session)
        except HarnessUnrecoverable:
            # So that the next turn starts the MCP servers again.
            await run_shielded(self.aclose())
            raise
        if prompt.images and profile.require_images:
            await profile.require_images(session)

    def _update_id(self, has_replies: bool) -> None:
        cost = self._cli.protocol_usage.cost
        self._resume_token = ResumeToken(self._cli.session, self._setup.workdir, has_replies, cost)
        self.id = str(self._resume_token)

    async def _send_prompt(self, turn: Turn, text: str, images: Sequence[Image] = ()) -> str:
        """Send one prompt, and return the stop reason."""
        prompting = self._driver.services.spawn(self._cli.prompt(text, images))
        prompting.add_done_callback(lambda _: turn.waiter.wake())
        try:
            await turn.waiter.until(lambda: prompting.done() or turn.status.failure)
            if turn.status.failure is not None:
                raise turn.status.failure
        except (asyncio.CancelledError, HarnessError):
            turn.status.end()
            await run_shielded(self._interrupt(turn, prompting))
            raise
        await self._cli.report_remaining_usage()
        return prompting.result()

    async def _interrupt(self, turn: Turn, prompting: asyncio.Task[str]) -> None:
        # The process serves no other session, so nothing shows that it is busy.
        await turn.waiter.drain(lambda: prompting.done() or not turn.awaits_usage, lambda: 0)
        self._cli.cancel()
        await asyncio.wait([prompting], timeout=_CANCEL_SECONDS)
        # The CLI's own cancel misses detached commands, and may arrive during the next prompt.
        if self._cli.can_resume or not prompting.done():
            await self.aclose()
