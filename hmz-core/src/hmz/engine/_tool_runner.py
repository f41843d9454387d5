"""Running the functions behind a session's tools and programs, as their flow."""

import asyncio
import contextvars
import inspect
import json
import logging
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from hmz._utils.text import well_formed
from hmz._utils.threads import call_on_daemon_thread
from hmz.engine._command_lines import BAD_USAGE, ParserExit, parse_command_line
from hmz.engine._hooks import HookOwner
from hmz.engine._turn_queue import inside_turn
from hmz.flows import Cli, CliCommand, FlowCancelled, Tool
from hmz.flows._function_tools import flow_parameters
from hmz.flows._runtime import current
from hmz.plugins import TURN_STOPPED, Completed, ToolResult

logger = logging.getLogger("hmz.engine")


class _BadArguments(Exception):
    """The arguments do not fit the function's model."""


class ToolRunner:
    """Runs the calls of one attempt at a prompt. Create it in the turn's task.

    A function sees the context variables of the code that started the turn.
    """

    def __init__(self, owner: HookOwner, running: set[asyncio.Task[Any]]) -> None:
        self.running = running
        """The calls that have not returned, even if they were cancelled."""
        self._owner = owner
        self._context = contextvars.copy_context()
        self._cancelled: set[asyncio.Task[Any]] = set()
        self._is_stopping = False
        self._closed = asyncio.Event()

    def cancel(self) -> None:
        """Cancel every call. Their answers wait for `close`, or the CLI would send a request."""
        self._is_stopping = True
        for task in self.running:
            self._cancel_once(task)

    def close(self) -> None:
        self.cancel()
        self._closed.set()
        # Its variables may refer to a session, which the flow must be able to drop.
        self._context = contextvars.Context()

    async def call_tool(self, tool: Tool, input: Mapping[str, Any]) -> ToolResult:
        text, error = await self._run(tool, input)
        if error is not None:
            return ToolResult(_describe(error), failed=True)
        return ToolResult("done" if text is None else text)

    async def run_cli(self, cli: Cli, words: Sequence[str]) -> Completed:
        try:
            command, input = parse_command_line(cli, words)
        except ParserExit as exit:
            return completed(exit.status, exit.text)
        text, error = await self._run(command, input)
        match error:
            case None:
                return completed(0, text or "")
            case SystemExit(code=None | int() as status):
                return completed(int(status or 0) % 256, "")
            case SystemExit(code=message):
                return completed(1, str(message))
        status = BAD_USAGE if isinstance(error, _BadArguments) else 1
        return completed(status, f"{cli.name} {command.name}: {_describe(error)}")

    async def _run(
        self, function: Tool | CliCommand, input: Mapping[str, Any]
    ) -> tuple[str | None, BaseException | None]:
        """Return the function's result as text, or what it raised."""
        if not self._is_stopping:
            task = asyncio.create_task(self._call(function, input), context=self._context.copy())
            self.running.add(task)
            task.add_done_callback(self.running.discard)
            try:
                await asyncio.wait([task])
            finally:
                self._cancel_once(task)
        if self._is_stopping:
            await self._closed.wait()
            return None, FlowCancelled(TURN_STOPPED)
        return (None, FlowCancelled("it was cancelled")) if task.cancelled() else task.result()

    def _cancel_once(self, task: asyncio.Task[Any]) -> None:
        # A second cancellation would cut the function's cleanup short.
        if task not in self._cancelled and task.cancel():
            self._cancelled.add(task)

    async def _call(
        self, function: Tool | CliCommand, input: Mapping[str, Any]
    ) -> tuple[str | None, BaseException | None]:
        current.set(self._owner)
        inside_turn.set(True)
        try:
            args, kwargs = function._spread(_validate(function.takes, input))
            kwargs |= {name: self._owner.arguments[name] for name in flow_parameters(function.call)}
            call = partial(function.call, *args, **kwargs)
            if inspect.iscoroutinefunction(call):
                result = call()
            else:
                # On a thread, so that it cannot hold up other turns, budgets or a stop.
                result = await call_on_daemon_thread(call)
            return _text_of(await result if inspect.isawaitable(result) else result), None
        except (Exception, SystemExit) as error:
            logger.debug("%s failed", function.name, exc_info=True)
            return None, error


def completed(status: int, text: str) -> Completed:
    """Return a program's result that has `text` on stdout, or on stderr if it failed."""
    data = well_formed(text if text.endswith("\n") or not text else f"{text}\n").encode()
    return Completed(status, b"", data) if status else Completed(0, data, b"")


def _validate(takes: type[BaseModel] | None, input: Mapping[str, Any]) -> BaseModel | None:
    try:
        # As JSON, in which a strict model also accepts a date or a tuple.
        return takes.model_validate_json(to_json(input)) if takes else None
    except ValidationError as error:
        problems = [
            f"{'.'.join(map(str, one['loc']))}: {one['msg']}".removeprefix(": ")
            for one in error.errors()
        ]
        raise _BadArguments(f"invalid arguments: {'; '.join(problems)}") from None


def _text_of(result: object) -> str | None:
    if result is None:
        return None
    if isinstance(result, str):
        return well_formed(result)
    return json.dumps(json.loads(to_json(result, fallback=str)), ensure_ascii=False)


def _describe(error: BaseException) -> str:
    name = "" if isinstance(error, _BadArguments) else type(error).__name__
    return well_formed(": ".join(filter(None, (name, str(error)))))
