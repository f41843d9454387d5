"""One session, for as long as one server has it loaded."""

import asyncio
import posixpath
from contextlib import suppress

from hmz.flows import HookKind, PermissionKind
from hmz.flows.errors import FlowException, UnsupportedOperation
from hmz.plugins import Answer, Json, Prompt, Services, SessionSetup, TurnListener
from hmz_driver_kimi._config import Models
from hmz_driver_kimi._server import Server
from hmz_driver_kimi._skills import SkillNews
from hmz_driver_kimi._turn import STOPPED, Turn
from hmz_driver_kimi._usage import Meter

# Each of these can start a turn that nobody asked for. Without the Task tools, commands,
# subagents and questions cannot be sent to the background.
_WAKING_TOOLS = (
    *("CreateGoal", "CronCreate", "CronDelete", "CronList"),
    *("TaskList", "TaskOutput", "TaskStop", "WaitFor"),
)
_WEB_TOOLS = ("FetchURL", "WebSearch")
_HEAR_QUESTIONS = (HookKind.ASK_USER, HookKind.NOTIFICATION)
_CLOSE_SECONDS = 15


class Session:
    """Use `create` or `resume` first."""

    id: str
    _skills: SkillNews

    def __init__(
        self, server: Server, setup: SessionSetup, models: Models, services: Services
    ) -> None:
        self.server = server
        self._setup = setup
        self._models = models
        self._services = services
        self._meter = Meter(models)
        self._turn: Turn | None = None
        self._payer: TurnListener | None = None

    async def create(self) -> None:
        made = await self.server.post("/sessions", {"metadata": {"cwd": self._setup.workdir}})
        self.id = made["id"]
        self._skills = SkillNews(self.server, self._path, self._setup.skills, {})
        await self._skills.mark_as_known()
        await self.server.subscribe(self.id, self)

    async def resume(self, id: str, *, fork: bool, holder: Server | None) -> None:
        """Go on from `id`. Only its `holder`, if it has one, can copy what is not yet on disk."""
        metadata = (await self.server.get(f"/sessions/{id}"))["metadata"]
        folder = metadata["cwd"]
        if posixpath.normpath(folder) != posixpath.normpath(self._setup.workdir):
            raise UnsupportedOperation(
                f"a kimi session stays in the folder that it began in, {folder}: "
                f"spawn a new one for {self._setup.workdir}"
            )
        # A server sends no events for a session that it loads a second time.
        if fork or id in self.server.loaded:
            id = (await (holder or self.server).post(f"/sessions/{id}:fork"))["id"]
        self.id = id
        self._skills = SkillNews(self.server, self._path, self._setup.skills, metadata)
        await self.server.post(f"{self._path}:restore")
        # One that a killed process left would block the next goal.
        if await self.server.get(f"{self._path}/goal"):
            cancel = {"agent_config": {"goal_control": "cancel"}}
            await self.server.post(f"{self._path}/profile", cancel)
        await self.server.subscribe(id, self)

    async def turn(self, prompt: Prompt, listener: TurnListener) -> Answer:
        offline = self._setup.fence.permission.online is PermissionKind.NONE
        settings: Json = {
            "model": self._models.chosen,
            # Hooks hear tools through the gate in any mode, but `auto` forbids questions.
            "permission_mode": "yolo" if any(map(listener.hears, _HEAR_QUESTIONS)) else "auto",
            "disabled_tools": [*_WAKING_TOOLS, *(_WEB_TOOLS if offline else ())],
        }
        if self._setup.effort:
            settings["thinking"] = self._setup.effort
        preface = await self._skills.take()
        self._payer = listener
        self._turn = Turn(self.server, self._path, listener, self._services)
        try:
            return await self._turn.take(preface, prompt, settings)
        except asyncio.CancelledError:
            await self.server.commands.end(self.id, closing=False)
            raise
        finally:
            self._turn = None

    async def steer(self, text: str) -> bool:
        return self._turn is not None and await self._turn.steer(text)

    async def aclose(self) -> None:
        """Archive it, which is how a server is made to stop a session's work and unload it."""
        try:
            with suppress(FlowException):
                async with asyncio.timeout(_CLOSE_SECONDS):
                    await self.server.post(f"{self._path}:archive")
                    await self.server.unsubscribe(self.id)
        except TimeoutError:
            # It might go on spending unseen. The server's other turns are tried again.
            await self.server.aclose()
        finally:
            self.server.subscribers.pop(self.id, None)
        await self.server.commands.end(self.id, closing=True)

    def hear(self, type: str, payload: Json) -> None:
        match type, payload:
            case "agent.status.updated", {"agentId": agent, "usage": dict(usage)}:
                for spend in self._meter.advance(agent, payload.get("model", ""), usage):
                    if self._payer is not None:
                        self._payer.spent(spend)
            case "turn.started", _ if self._turn is None:
                self._services.spawn(self._abort_unasked_turn())
        if self._turn is not None:
            self._turn.hear(type, payload)

    async def hold(self, hook: Json) -> str | None:
        if hook.get("tool_name") == "Bash":
            self.server.commands.started(self.id)
        return await self._turn.hold(hook) if self._turn else STOPPED

    def server_ended(self) -> None:
        if self._turn is not None:
            self._turn.wake()

    @property
    def _path(self) -> str:
        return f"/sessions/{self.id}"

    async def _abort_unasked_turn(self) -> None:
        with suppress(FlowException):
            await self.server.post(f"{self._path}:abort")
