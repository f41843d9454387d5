"""The Claude Code driver. Each conversation has its own process, started by its first turn.

The vendor's SDK is not used, because it bundles its own copy of the CLI, and starts it outside
hmz's fence and only on this machine.
"""

import re
from functools import partial

from hmz.flows import HookKind
from hmz.flows.errors import HarnessUnrecoverable, SessionError
from hmz.plugins import (
    Answer,
    Conversation,
    Driver,
    FirstReading,
    Json,
    Machine,
    Prompt,
    Provider,
    Services,
    SessionSetup,
    SetupWarnings,
    TurnListener,
    one_line,
    place_skills,
    run_shielded,
)
from hmz_driver_claude._callbacks import HOOKS
from hmz_driver_claude._cli import Cli
from hmz_driver_claude._launch import Launcher, state_folder
from hmz_driver_claude._mcp_servers import check_servers, connect_servers
from hmz_driver_claude._routing import Route, UserFiles
from hmz_driver_claude._schemas import OutputSchema
from hmz_driver_claude._transcripts import Transcripts
from hmz_driver_claude._turn import Turn

_SESSION_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class ClaudeDriver(Driver):
    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._warnings = SetupWarnings(services, "claude")
        self._user_files = FirstReading[UserFiles]()

    async def open(self, setup: SessionSetup, machine: Machine) -> Conversation:
        session = setup.resume
        if session is not None and not _SESSION_ID.fullmatch(session):
            raise SessionError(f"{session!r} is not the id of a Claude Code session")
        transcripts = Transcripts(machine, state_folder(setup, machine))
        if session is not None and setup.fork:
            session = await transcripts.copy(session)
        skills = None
        if setup.skills:
            skills = await place_skills(machine, setup.skills, under=".claude/skills")
        routing = {}
        if setup.endpoint:
            routing = (await self._route(setup, machine)).variables_for(setup.endpoint)
        launcher = Launcher(setup, machine, skills, routing)
        return ClaudeConversation(session, launcher, transcripts, self.services, self._warnings)

    async def find_provider(self, setup: SessionSetup, machine: Machine) -> Provider:
        return (await self._route(setup, machine)).provider

    async def _route(self, setup: SessionSetup, machine: Machine) -> Route:
        folder = state_folder(setup, machine)
        read = partial(UserFiles.read, setup, machine, folder)
        return await Route.find(setup, machine, await self._user_files.get((machine, folder), read))


class ClaudeConversation(Conversation):
    """`id` is Claude Code's own session id, so `claude --resume` accepts it too."""

    def __init__(
        self,
        id: str | None,
        launcher: Launcher,
        transcripts: Transcripts,
        services: Services,
        warnings: SetupWarnings,
    ) -> None:
        self.id = id
        self._launcher = launcher
        self._transcripts = transcripts
        self._services = services
        self._warnings = warnings
        self._cli: Cli | None = None
        self._schema: OutputSchema | None = None
        self._turn: Turn | None = None
        # An unfinished goal would take over the next turn. None until the transcript is read.
        self._has_goal: bool | None = None if id else False

    async def turn(self, prompt: Prompt, listener: TurnListener) -> Answer:
        looping = prompt.command == "loop"
        try:
            answer = await self._run_turn(prompt, listener, looping)
        finally:
            self._turn = None
            if looping:  # Only ending the process cancels its scheduled jobs.
                await run_shielded(self.aclose())
        if prompt.command == "goal":
            await self._report_goal(listener)
        return answer

    async def steer(self, text: str, *, queued: bool) -> bool:
        if not queued or self._cli is None or self._turn is None or self._turn.status.is_stopping:
            return False
        self._cli.send_prompt(text)
        return True

    async def aclose(self) -> None:
        if self._cli is not None:
            await self._cli.aclose()
            self._cli = None

    async def _run_turn(self, prompt: Prompt, listener: TurnListener, looping: bool) -> Answer:
        schema = OutputSchema.for_model(prompt.output_schema) if prompt.output_schema else None
        earlier, cli = self._cli, await self._ensure_process(schema, looping)
        turn = Turn(cli, listener, schema, self._services)
        try:
            if cli is not earlier and self._launcher.routing:
                await self._override_settings(cli)
            if servers := self._launcher.setup.mcp_servers:
                if cli is not earlier:
                    await connect_servers(cli, servers)
                await check_servers(cli, servers)
        except BaseException:
            # So that the next turn sets up a new process.
            await run_shielded(self.aclose())
            raise
        self._turn = turn
        if listener.has_hook(HookKind.PRE_TOOL_USE):
            cli.disable_skill_commands()
        if self._has_goal:
            cli.send_prompt("/goal clear", is_command=True)
        if self._has_goal or prompt.command == "goal":
            self._has_goal = None
        cli.send_prompt(prompt.text, is_command=prompt.command is not None, images=prompt.images)
        answer = await self._turn.answer(looping=looping)
        await cli.check_pending_servers()
        return answer

    async def _ensure_process(self, schema: OutputSchema | None, looping: bool) -> Cli:
        """Return the process, restarting it if it has died or needs other start-up options."""
        if self._cli and (looping or schema != self._schema or self._cli.lines.failure):
            await run_shielded(self.aclose())
        if self._has_goal is None:
            self._has_goal = self.id is not None and (await self._transcripts.goal(self.id)).active
        if self._cli is None:
            process = await self._launcher.start(resume=self.id, looping=looping)
            self._cli = Cli(process, self._services, self._warnings, self._set_id)
            self._schema = schema
            options: Json = {"hooks": HOOKS, **({"jsonSchema": schema.json} if schema else {})}
            if text := self._launcher.setup.instructions:
                options |= {"appendSystemPrompt": text, "appendSubagentSystemPrompt": text}
            self._cli.initialize(options, resumed=self.id is not None)
            if self._launcher.is_fenced:
                self._cli.check_sandbox()
        return self._cli

    async def _override_settings(self, cli: Cli) -> None:
        """Send the endpoint as a setting too, since `env` in a settings file beats a variable."""
        settings = {"env": self._launcher.routing}
        reply = await cli.request({"subtype": "apply_flag_settings", "settings": settings})
        if reply.get("subtype") == "error":
            raise HarnessUnrecoverable(
                f"claude refused to send its requests elsewhere: {one_line(reply.get('error'))}"
            )

    def _set_id(self, id: str) -> None:
        self.id = id

    async def _report_goal(self, listener: TurnListener) -> None:
        """Warn if the goal was not met. The CLI reports success however a goal ended."""
        if self.id is None:
            return
        goal = await self._transcripts.goal(self.id)
        self._has_goal = goal.active
        reason = f": {goal.reason}" if goal.reason else ""
        if goal.impossible:
            listener.notice(f"claude judged the goal impossible{reason}", "warning")
        elif goal.active:
            listener.notice(f"claude stopped with the goal not met{reason}", "warning")
