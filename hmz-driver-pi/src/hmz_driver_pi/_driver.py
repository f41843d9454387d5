"""The driver for pi and omp. Each conversation has its own process."""

import json
from functools import partial

from hmz.flows.errors import SessionError, SessionLost
from hmz.plugins import (
    Answer,
    Conversation,
    Driver,
    FetchRouter,
    Machine,
    Prompt,
    Provider,
    Services,
    SessionSetup,
    TurnListener,
    failure_for_images,
    run_shielded,
)
from hmz_driver_pi._cli import Cli
from hmz_driver_pi._launch import launch, probe
from hmz_driver_pi._messages import State
from hmz_driver_pi._turn import Turn


class PiDriver(Driver):
    _name = "pi"

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._router = FetchRouter(partial(probe, self._name))

    async def open(self, setup: SessionSetup, machine: Machine) -> Conversation:
        conversation = PiConversation(self._name, setup, machine, self.services, self._router)
        if setup.fork:
            await conversation.start(fork=True)
        return conversation

    async def billed_model(self, setup: SessionSetup, machine: Machine) -> str | None:
        """Ask the CLI, because `setup.model` is only a pattern."""
        conversation = PiConversation(self._name, setup, machine, self.services, self._router)
        try:
            _, state = await conversation.start()
        finally:
            await run_shielded(conversation.aclose())
        return f"{state.model.provider}/{state.model.id}" if state.model else None

    async def find_provider(self, setup: SessionSetup, machine: Machine) -> Provider:
        return await self._router.find_provider(setup, machine)


class OmpDriver(PiDriver):
    _name = "omp"


class PiConversation(Conversation):
    """`id` is a JSON list of the session's file and its folder."""

    def __init__(
        self,
        name: str,
        setup: SessionSetup,
        machine: Machine,
        services: Services,
        router: FetchRouter,
    ) -> None:
        self.id = setup.resume
        self._name = name
        self._setup = setup
        self._machine = machine
        self._services = services
        self._router = router
        self._running: tuple[Cli, State] | None = None

    async def start(self, *, fork: bool = False) -> tuple[Cli, State]:
        """Start the process, on a copy of the session if `fork`."""
        file, workdir = await self._find_session() if self.id else (None, self._setup.workdir)
        # A resumed session would run its tools in its first folder.
        fork = file is not None and (fork or workdir != self._setup.workdir)
        process = await launch(
            self._name, self._setup, self._machine, self._router, resume=file, fork=fork
        )
        cli = Cli(self._name, process, self._services)
        try:
            state = await cli.start(self._setup.mcp_servers)
        except BaseException:
            await run_shielded(cli.lines.aclose(grace=0))
            raise
        self._running = cli, state
        if file:
            self._set_id(state)
        return self._running

    async def turn(self, prompt: Prompt, listener: TurnListener) -> Answer:
        if self._running and self._running[0].lines.failure:
            await self.aclose()
        cli, state = self._running or await self.start()
        if prompt.images and state.model and "image" not in state.model.input:
            hint = f'add "image" to its `input` in {self._name}\'s list of models'
            raise failure_for_images(self._name, state.model.id, hint)
        cli.notification = ""
        cli.turn = turn = Turn(cli, listener, self._services, self._setup.mcp_servers)
        try:
            turn.send(prompt.text, prompt.images)
            return await turn.answer()
        finally:
            turn.calls.end()
            if turn.unread_prompts:  # They would reach the model in the next turn.
                await run_shielded(self.aclose())
            cli.turn = None
            if turn.reply:  # The CLI writes the file only once it has a reply.
                self._set_id(state)

    async def steer(self, text: str, *, queued: bool) -> bool:
        turn = self._running[0].turn if self._running else None
        if not queued or turn is None or turn.is_answered or turn.calls.is_stopping:
            return False
        turn.send(text)
        return True

    async def aclose(self) -> None:
        if self._running:
            await self._running[0].lines.aclose()
            self._running = None

    def _set_id(self, state: State) -> None:
        self.id = json.dumps([state.session_file, self._setup.workdir])

    async def _find_session(self) -> tuple[str, str]:
        try:
            file, workdir = json.loads(self.id or "")
        except (TypeError, ValueError):
            raise SessionError(f"{self.id!r} is not the id of a {self._name} session") from None
        # Given a missing file, pi would start an empty session.
        if (await self._machine.run(["test", "-s", file], cwd="/")).status == 1:
            raise SessionLost(f"{self._name}'s session {file} is gone")
        return file, workdir
