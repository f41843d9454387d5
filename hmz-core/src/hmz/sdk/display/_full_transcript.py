"""A transcript with all that the record holds, for debugging a run."""

import json
from collections.abc import Iterator

from hmz.plugins import events
from hmz.sdk.display._amounts import span
from hmz.sdk.display._text import Line, Style, brief, indented
from hmz.sdk.display._transcript import Transcript


class FullTranscript(Transcript):
    """Adds calls, prompts, tools' input and output, commands, the flow's log and tracebacks."""

    def __init__(self) -> None:
        super().__init__()
        self._commands: dict[int, str] = {}
        self._call_names: dict[int, str] = {}

    def lines(self, event: events.Event) -> Iterator[Line]:
        """Yield what `Transcript.lines` does for `event`, with its details."""
        if isinstance(event, events.RunEnded) and event.traceback:
            yield event.traceback, "red"
        yield from super().lines(event)
        yield from self._details(event)

    def _details(self, event: events.Event) -> Iterator[Line]:
        match event:
            case events.RunStarted():
                yield from _settings(event)
            case events.CallStarted():
                label = f" as {brief(event.label)}" if event.label else ""
                name = self._call_names[event.call] = f"call {event.call}, {event.ref}{label}"
                yield f"▸ {name}", "bold"
            case events.CallEnded():
                status = "returned False" if event.returned_false else event.status
                name = self._call_names.pop(event.call, f"call {event.call}")
                yield f"◂ {name}: {status}", "bold"
                yield from _block(event.traceback or event.error or "", "red")
            case events.TurnStarted():
                yield from _block(event.prompt, marker=">")
            case events.Prompted() if brief(event.text) != event.text:
                yield from _block(event.text, marker=">")
            case events.TurnEnded():
                yield from _block(event.error or "", "red")
            case events.ToolCalled() if event.input:
                yield from _block(json.dumps(event.input, ensure_ascii=False))
            case events.ToolFinished():
                yield from _block(event.output)
            case events.Answered():
                yield f"? {self.labels.prefix(event.call)}{indented(event.prompt)}", "bold"
                yield from _block(event.answer, marker=">")
            case events.Unanswered() if brief(event.prompt) != event.prompt:
                yield from _block(event.prompt)
            case events.CommandStarted():
                self._commands[event.id] = brief(event.command, 60)
                command = indented(event.command)
                yield f"$ {self.labels.prefix(event.call)}{command}    (in {event.workdir})", "bold"
            case events.CommandEnded():
                yield from self._command_ended(event)
            case events.Logged():
                text = f"{event.level} {event.logger}: {indented(event.text)}"
                yield f"· {self.labels.prefix(event.call)}{text}", "dim"
            case events.RunEnded() if event.result is not None:
                yield f"  Result: {json.dumps(event.result, ensure_ascii=False)}", ""

    def _command_ended(self, event: events.CommandEnded) -> Iterator[Line]:
        command = self.labels.prefix(event.call) + self._commands.pop(event.id, "a command")
        ending = f"Exited {event.status}" if event.error is None else "Ended"
        time = f"{event.duration:.2f}s" if event.duration < 10 else span(event.duration)
        yield f"✻ {ending} after {time} · {command}", "dim" if event.status == 0 else "yellow"
        for text in (event.stdout, event.stderr, event.error or ""):
            yield from _block(text)


def _settings(started: events.RunStarted) -> Iterator[Line]:
    settings = {
        "hmz": started.version,
        "commit": started.commit,
        "flow": started.origin,
        "agents": started.agents,
        "envs": started.envs,
        "params": started.params,
        "limits": started.limits,
        "task": started.task,
    }
    for name, value in settings.items():
        if value:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            yield f"{name:8}{indented(text, ' ' * 8)}", "dim"


def _block(text: str, style: Style = "dim", marker: str = "│") -> Iterator[Line]:
    if text.strip():
        yield "\n".join(f"  {marker} {line}".rstrip() for line in text.rstrip().splitlines()), style
