"""One Kimi session, while it is loaded in one server."""

import asyncio
import logging
import posixpath

from hmz.flows import HookKind, PermissionKind
from hmz.flows.errors import FlowException, HarnessThrottled, UnsupportedOperation
from hmz.plugins import (
    TURN_STOPPED,
    Answer,
    Json,
    Machine,
    Prompt,
    Services,
    SessionSetup,
    TurnListener,
    UsageReporter,
    suppress_and_log,
)
from hmz_driver_kimi._config import Models
from hmz_driver_kimi._images import check_takes_images, place_images
from hmz_driver_kimi._messages import StatusUpdate
from hmz_driver_kimi._server import Server
from hmz_driver_kimi._setup_changes import SetupChanges
from hmz_driver_kimi._turn import Turn
from hmz_driver_kimi._usage import UsageTracker

logger = logging.getLogger("hmz.driver.kimi")

# Each of these can start a turn that nobody asked for. Without the Task tools, commands,
# subagents and questions cannot be sent to the background.
_BACKGROUND_TOOLS = (
    *("CreateGoal", "CronCreate", "CronDelete", "CronList"),
    *("TaskList", "TaskOutput", "TaskStop", "WaitFor"),
)
_WEB_TOOLS = ("FetchURL", "WebSearch")
_QUESTION_HOOKS = (HookKind.ASK_USER, HookKind.NOTIFICATION)
_CLOSE_SECONDS = 15


class Session:
    """Call `create` or `resume` before anything else."""

    id: str
    _changes: SetupChanges

    def __init__(
        self,
        server: Server,
        setup: SessionSetup,
        machine: Machine,
        models: Models,
        services: Services,
    ) -> None:
        self.server = server
        self._setup = setup
        self._machine = machine
        self._models = models
        self._services = services
        self._usage_tracker = UsageTracker(models)
        self._turn: Turn | None = None
        self._usage: UsageReporter | None = None
        """The latest turn's. It outlives that turn, so that late usage is still reported."""

    async def create(self) -> None:
        created = await self.server.post("/sessions", {"metadata": {"cwd": self._setup.workdir}})
        self.id = created["id"]
        self._changes = SetupChanges(self.server, self._path, self._setup, {})
        await self._changes.mark_as_known()
        await self.server.subscribe(self.id, self)

    async def resume(self, id: str, *, fork: bool, loaded_in: Server | None) -> None:
        """Resume or fork `id`. Only `loaded_in`, the server that has it open, can copy it all."""
        metadata = (await self.server.get(f"/sessions/{id}"))["metadata"]
        folder = metadata["cwd"]
        if posixpath.normpath(folder) != posixpath.normpath(self._setup.workdir):
            raise UnsupportedOperation(
                f"a kimi session cannot leave the folder where it started, {folder}: "
                f"spawn a new one for {self._setup.workdir}"
            )
        # A server sends no events for a session that it loads a second time.
        if fork or id in self.server.loaded:
            id = (await (loaded_in or self.server).post(f"/sessions/{id}:fork"))["id"]
        self.id = id
        self._changes = SetupChanges(self.server, self._path, self._setup, metadata)
        await self.server.post(f"{self._path}:restore")
        # A goal left by a killed process would block the next one.
        if await self.server.get(f"{self._path}/goal"):
            cancel = {"agent_config": {"goal_control": "cancel"}}
            await self.server.post(f"{self._path}/profile", cancel)
        await self.server.subscribe(id, self)

    async def turn(self, prompt: Prompt, listener: TurnListener) -> Answer:
        offline = self._setup.fence.permission.online is PermissionKind.NONE
        settings: Json = {
            "model": self._models.chosen,
            # The tool hook runs in every mode, but `auto` does not let the agent ask questions.
            "permission_mode": "yolo" if any(map(listener.has_hook, _QUESTION_HOOKS)) else "auto",
            "disabled_tools": [*_BACKGROUND_TOOLS, *(_WEB_TOOLS if offline else ())],
        }
        if self._setup.effort:
            settings["thinking"] = self._setup.effort
        await self.server.required_servers.wait(self.id)
        if prompt.images:
            await check_takes_images(self.server, self.id, self._models)
            settings["content"] = await place_images(self._machine, prompt.images)
        preface = await self._changes.announce()
        self._usage = usage = UsageReporter(listener, "kimi")
        self._turn = Turn(self.server, self._path, listener, self._services)
        try:
            answer = await self._turn.run(preface, prompt, settings)
            usage.warn_if_nothing_reported()
            return answer
        except asyncio.CancelledError:
            await self.server.commands.end(self.id, closing=False)
            raise
        except HarnessThrottled as error:
            # A subscription's error does not say when its limit resets.
            if error.resets_at is None and self._models.is_subscription:
                error.resets_at = await self.server.read_limit_reset()
            raise
        finally:
            self._turn = None

    async def steer(self, text: str) -> bool:
        return self._turn is not None and await self._turn.steer(text)

    async def aclose(self) -> None:
        """Archive the session, which is how Kimi stops its work and unloads it."""
        try:
            with suppress_and_log(logger, "archiving a session", FlowException):
                async with asyncio.timeout(_CLOSE_SECONDS):
                    await self.server.post(f"{self._path}:archive")
                    await self.server.unsubscribe(self.id)
        except TimeoutError:
            # The session might keep spending unseen. The engine retries the server's other turns.
            logger.warning("archiving %s timed out, so its server is being closed", self.id)
            await self.server.aclose()
        finally:
            self.server.subscribers.pop(self.id, None)
        await self.server.commands.end(self.id, closing=True)

    def handle(self, type: str, payload: Json) -> None:
        match type, payload:
            case "agent.status.updated", {"usage": usage} if usage is not None:
                update = StatusUpdate.parse(payload, cli="kimi", what="usage")
                for spend in self._usage_tracker.advance(update):
                    if self._turn is not None:
                        self._turn.awaiting_usage.discard(update.agent_id)
                    if self._usage is not None:
                        self._usage.report(spend)
            case "turn.started", _ if self._turn is None:
                self._services.spawn(self._abort_unrequested_turn())
        if self._turn is not None:
            self._turn.handle(type, payload)

    async def on_hook(self, hook: Json) -> str | None:
        if hook.get("tool_name") == "Bash":
            self.server.commands.started(self.id)
        return await self._turn.on_hook(hook) if self._turn else TURN_STOPPED

    def on_server_end(self) -> None:
        if self._turn is not None:
            self._turn.waiter.wake()

    @property
    def _path(self) -> str:
        return f"/sessions/{self.id}"

    async def _abort_unrequested_turn(self) -> None:
        with suppress_and_log(logger, "aborting an unrequested turn", FlowException):
            await self.server.post(f"{self._path}:abort")
