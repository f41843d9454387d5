"""Sending a prompt to Codex, as a turn or as a goal."""

import asyncio
import json
from collections.abc import Coroutine, Sequence
from typing import Any

from hmz.flows.errors import FlowException, HarnessUnrecoverable
from hmz.plugins import Image, Json, Prompt, TurnStatus, strict_schema
from hmz_driver_codex._requests import message_item
from hmz_driver_codex._threads import SessionThreads

_SCHEMA_INSTRUCTION = "End with a message of JSON alone, valid under this schema:"
_CONTINUE = "Your context was full and has been compacted. Carry on with my last request."
_MAX_OBJECTIVE_CHARACTERS = 4000
_TRUNCATION_NOTE = "… (cut short: the whole objective is in the user's last message)"


class PromptSender:
    """Sends from a task of its own, because Codex acts on a request even if no one waits for it."""

    def __init__(self, threads: SessionThreads, prompt: Prompt, status: TurnStatus) -> None:
        self._threads = threads
        self._server = threads.server
        self._main = threads.main
        self._status = status
        self._is_goal = prompt.command == "goal"
        self._text = prompt.argument
        self._images = prompt.images
        self._schema: Json | None = None
        self._sending: list[asyncio.Task[None]] = []
        if prompt.output_schema is not None:
            full_schema = prompt.output_schema.model_json_schema()
            # Codex starts a goal's turns itself, so they cannot be given a schema.
            self._schema = None if self._is_goal else strict_schema(full_schema)
            if self._schema is None:
                self._text += f"\n\n{_SCHEMA_INSTRUCTION}\n{json.dumps(full_schema)}"

    def send(self) -> None:
        text = self._text
        self._spawn(self._set_goal(text) if self._is_goal else self._start(text, self._images))

    def compact_and_continue(self) -> None:
        """Start another Codex turn, which compacts a full context before its first request."""
        self._spawn(
            self._activate_goal(status="active") if self._is_goal else self._start(_CONTINUE)
        )

    async def wait(self) -> None:
        """Return once what was sent can be interrupted."""
        await asyncio.wait(self._sending)

    def _spawn(self, request: Coroutine[Any, Any, None]) -> None:
        async def send() -> None:
            try:
                await request
            except FlowException as error:
                if self._server.failure is None:
                    self._status.failure = HarnessUnrecoverable(f"codex: {error}")
                    self._threads.wake()

        self._sending.append(self._server.services.spawn(send()))

    async def _start(self, text: str, images: Sequence[Image] = ()) -> None:
        input = [*map(_image_input, images), *text_input(text)]
        before = self._main.last_started
        await self._server.call(
            "turn/start", threadId=self._main.id, input=input, outputSchema=self._schema
        )
        # Codex refuses an interrupt until the turn has started, and the turn would then keep going.
        await self._threads.waiter.until(
            lambda: self._main.last_started != before or self._status.failure
        )

    async def _set_goal(self, objective: str) -> None:
        if len(objective) > _MAX_OBJECTIVE_CHARACTERS:
            items = [message_item("user", objective)]
            await self._server.call("thread/inject_items", threadId=self._main.id, items=items)
            room = _MAX_OBJECTIVE_CHARACTERS - len(_TRUNCATION_NOTE)
            objective = objective[:room] + _TRUNCATION_NOTE
        await self._activate_goal(objective=objective)

    async def _activate_goal(self, **fields: str) -> None:
        self._main.goal = "active"
        await self._server.call("thread/goal/set", threadId=self._main.id, **fields)


def _image_input(image: Image) -> Json:
    return {"type": "image", "url": f"data:{image.media_type};base64,{image.base64}"}


def text_input(text: str) -> list[Json]:
    return [{"type": "text", "text": text}]
