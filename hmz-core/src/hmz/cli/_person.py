"""Asking a flow's questions on the terminal of `hmz exec`."""

import asyncio
import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress

import anyio
from pydantic import BaseModel, ValidationError

from hmz.cli._output import Output
from hmz.plugins import Question


class TerminalPerson:
    """Asks one question at a time. Is away after end of input, or if in the background or quiet."""

    def __init__(
        self, output: Output, pause: Callable[[bool], None], is_quiet: Callable[[], bool]
    ) -> None:
        self._output = output
        self._pause = pause
        self._is_quiet = is_quiet
        self._is_at_eof = False
        self._lock = asyncio.Lock()

    @property
    def away(self) -> bool:
        if self._is_quiet():
            return True
        try:
            # A background job that reads the terminal is suspended, while its agents keep running.
            return self._is_at_eof or os.tcgetpgrp(sys.stdin.fileno()) != os.getpgrp()
        except OSError:
            return True

    async def ask(self, question: Question) -> str | BaseModel | None:
        async with self._lock:
            self._pause(True)
            try:
                return await self._ask(question)
            except EOFError:
                self._is_at_eof = True
                return None
            finally:
                self._pause(False)

    async def _ask(self, question: Question) -> str | BaseModel:
        if question.prompt:
            self._output.line(f"? {question.prompt}", "bold")
        if question.output_schema is not None:
            return await self._ask_fields(question.output_schema)
        for number, option in enumerate(question.options, 1):
            self._output.line(f"  {number}. {option}")
        return question.resolve_option(await self._read_line(""))

    async def _ask_fields(self, schema: type[BaseModel]) -> BaseModel:
        while True:
            values: dict[str, object] = {}
            for name, field in schema.model_fields.items():
                default = (
                    ""
                    if field.is_required()
                    else f" [{field.get_default(call_default_factory=True)}]"
                )
                if text := await self._read_line(f"{name}{default} "):
                    values[field.alias or name] = text
                    if text[0] in "[{" and field.annotation is not str:
                        with suppress(ValueError):
                            values[field.alias or name] = json.loads(text)
            try:
                return schema.model_validate(values)
            except ValidationError as error:
                for problem in error.errors():
                    self._output.line(
                        f"! {'.'.join(map(str, problem['loc']))}: {problem['msg']}", "yellow"
                    )

    async def _read_line(self, label: str) -> str:
        if self.away:
            raise EOFError
        self._output.print((f"{label}> ", "bold"), end="")
        await anyio.wait_readable(sys.stdin.fileno())
        line = os.read(sys.stdin.fileno(), 64 * 1024)
        if not line:
            self._output.line()
            raise EOFError
        return line.decode(errors="replace").strip()
