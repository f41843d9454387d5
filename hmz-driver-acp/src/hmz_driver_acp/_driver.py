"""The driver, and its conversations.

Each has a process of its own: ending that is the one sure way to end a session's commands, and the
CLIs read their tools, skills and folder once for the whole process.
"""

import asyncio
from typing import Any

from hmz.flows import PermissionKind
from hmz.flows.errors import HarnessThrottled, UnsupportedOperation
from hmz.plugins import (
    Answer,
    Conversation,
    Driver,
    Machine,
    Prompt,
    Services,
    SessionSetup,
    TurnListener,
    run_shielded,
)
from hmz_driver_acp._bookmark import Bookmark
from hmz_driver_acp._cli import Cli
from hmz_driver_acp._profile import Profile
from hmz_driver_acp._turn import Turn

_CANCEL_SECONDS = 3.0


class AcpDriver(Driver):
    def __init__(self, services: Services, profile: Profile) -> None:
        super().__init__(services)
        self.profile = profile
        self._warned: set[str] = set()
        self._first_start = asyncio.Lock()
        self._started_on: set[Machine] = set()

    async def open(self, setup: SessionSetup, machine: Machine) -> Conversation:
        name = self.profile.name
        if setup.fence.permission.online is PermissionKind.NONE and not self.profile.goes_offline:
            self._warn(
                f"{name} keeps its web tools under online=NONE: if it can drop them, give "
                f"`offline_arguments` under [plugins.acp.{name}] in {self.services.settings.file}"
            )
        source = Bookmark.read(setup.resume) if setup.resume else None
        if source and source.workdir != setup.workdir:
            raise UnsupportedOperation(
                f"{name} keeps a session in the folder where it began, {source.workdir}: "
                f"spawn a new one for {setup.workdir}"
            )
        cli = await self.start(setup, machine, source, fork=setup.fork)
        return AcpConversation(self, setup, machine, cli, bool(source and source.has_replies))

    async def start(
        self, setup: SessionSetup, machine: Machine, source: Bookmark | None, *, fork: bool = False
    ) -> Cli:
        """A process with the session open in it."""
        # A CLI's first start may create or migrate its store, and two doing so at once collide.
        async with self._first_start:
            if machine not in self._started_on:
                cli = await self._start(setup, machine, source, fork)
                self._started_on.add(machine)
                return cli
        return await self._start(setup, machine, source, fork)

    async def _start(
        self, setup: SessionSetup, machine: Machine, source: Bookmark | None, fork: bool
    ) -> Cli:
        launch = await self.profile.prepare(setup, machine)
        process = await setup.launch(
            machine,
            launch.argv,
            variables=launch.variables,
            readable=launch.readable,
            writable=launch.writable,
        )
        cli = Cli(process, self.profile, self.services)
        try:
            if warning := await cli.open(setup, source, fork):
                self._warn(warning)
        except BaseException:
            await run_shielded(cli.aclose())
            raise
        return cli

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self.services.notify(text, "warning")


class AcpConversation(Conversation):
    def __init__(
        self, driver: AcpDriver, setup: SessionSetup, machine: Machine, cli: Cli, has_replies: bool
    ) -> None:
        self._driver = driver
        self._setup = setup
        self._machine = machine
        self._cli = cli
        self._mark(has_replies)

    async def turn(self, prompt: Prompt, listener: TurnListener) -> Answer:
        driver = self._driver
        if self._cli.rpc.lines.failure and self._cli.can_resume:
            await self._cli.aclose()
            self._cli = await driver.start(self._setup, self._machine, self._bookmark)
        turn = self._cli.turn = Turn(driver.profile, listener, driver.services)
        try:
            stop_reason = await self._exchange(turn, prompt.text)
            while reasons := turn.next_prompt():
                # An agent that keeps reaching for what is refused must not outlast its budget.
                listener.round_ended()
                await asyncio.sleep(0)
                stop_reason = await self._exchange(turn, reasons)
            await turn.tools.heard()
            return turn.answer(stop_reason)
        finally:
            turn.is_over = True
            turn.tools.abandon()
            self._mark(self._bookmark.has_replies or turn.has_replies)

    async def aclose(self) -> None:
        await self._cli.bill_remainder()
        await self._cli.aclose()

    def _mark(self, has_replies: bool) -> None:
        self._bookmark = Bookmark(self._cli.session, self._setup.workdir, has_replies)
        self.id = str(self._bookmark)

    async def _exchange(self, turn: Turn, text: str) -> object:
        prompting = self._driver.services.spawn(self._cli.prompt(text))
        try:
            endings: list[asyncio.Future[Any]] = [prompting, turn.limit]
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            if not prompting.done():
                raise turn.limit.result()
        except (asyncio.CancelledError, HarnessThrottled):
            turn.is_over = True
            await run_shielded(self._interrupt(prompting))
            raise
        await self._cli.bill_remainder()
        return prompting.result()

    async def _interrupt(self, prompting: asyncio.Task[object]) -> None:
        self._cli.cancel()
        await asyncio.wait([prompting], timeout=_CANCEL_SECONDS)
        # A CLI's own cancelling spares commands that left their group, and may hit the next prompt.
        if self._cli.can_resume or not prompting.done():
            await self.aclose()
