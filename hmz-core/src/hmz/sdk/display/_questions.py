"""Formatting a question that waits for an answer from another process."""

import json
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from hmz.plugins import events
from hmz.sdk.display._text import Line, indented


def question_of(asked: events.Asked) -> dict[str, Any]:
    """Return a question in the form that `RunSummary.questions` has."""
    fields = {"options": asked.options, "role": asked.role, "schema": asked.schema}
    return {"id": asked.question, "text": asked.prompt, **fields}


def question_lines(question: Mapping[str, Any]) -> Iterator[Line]:
    """Yield the lines that show one of `RunSummary.questions`."""
    yield f"? {indented(question['text'] or 'Waiting for your next message')}", "bold"
    for number, option in enumerate(question["options"], 1):
        yield f"  {number}. {indented(option)}", ""


def answer_command(run: str, question: Mapping[str, Any]) -> str:
    """Return the command that answers a question, with a blank for the answer."""
    blank = "ANSWER"
    if schema := question["schema"]:
        fields = ", ".join(f"{json.dumps(name)}: …" for name in schema.get("properties", ()))
        blank = f"{{{fields}}}"
    return shlex.join(["hmz", "runs", "answer", run, "--question", str(question["id"]), blank])
