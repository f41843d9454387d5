"""Deciding which events of a run are worth a notification, and wording it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hmz.plugins import events, strip_control_codes
from hmz.sdk.display import (
    Line,
    Transcript,
    answer_command,
    brief,
    question_lines,
    question_of,
    secret_hider,
    span,
    spent_of,
)
from hmz_notify._settings import Occasion

_LONG_WAIT_SECONDS = 300
_MAX_BODY = 3000


@dataclass(frozen=True)
class Message:
    title: str
    body: str
    variables: Mapping[str, str] = field(default_factory=dict)
    """The details, for a command."""


class Composer:
    """Turns one run's events into messages, on the `occasions` that the user chose."""

    def __init__(self, occasions: tuple[Occasion, ...]) -> None:
        self._occasions = occasions
        self._transcript = Transcript()
        self._hide_secrets = secret_hider()
        self._is_detached = self._has_passed_budget = False
        self._waiting_until = 0.0

    def message_for(self, event: events.Event) -> Message | None:
        """Return the message for `event`, if it has one. Pass every event, in order."""
        lines = list(self._transcript.lines(event))
        if (started := self._transcript.started) is None:
            return None
        match event:
            case events.Detached():
                self._is_detached = True
            # Without a prompt, a chat is only waiting for the next message of someone at it.
            case events.Asked() if event.prompt or self._is_detached:
                return self._asked(started, event)
            case events.Spent(total=usage) | events.Heartbeat(usage=usage):
                return self._passed_budget(started, usage)
            case events.Retrying() if event.wait >= _LONG_WAIT_SECONDS:
                return self._long_wait(started, event)
            case events.RunEnded() if event.status != "refused":
                return self._ended(started, event, lines) or self._passed_budget(
                    started, event.usage, is_spent=bool(event.refusing_limits)
                )
        return None

    def _asked(self, started: events.RunStarted, asked: events.Asked) -> Message | None:
        question = question_of(asked)
        text = "\n".join(line for line, _ in question_lines(question)).removeprefix("? ")
        command = answer_command(asked.run, question)
        return self._message(
            "question", started, "is waiting for you", text, command, question=asked.question
        )

    def _passed_budget(
        self, started: events.RunStarted, usage: dict[str, Any], *, is_spent: bool = False
    ) -> Message | None:
        limits = started.limits
        is_spent |= any(used >= limits.get(name, math.inf) for name, used in usage.items())
        if self._has_passed_budget or not is_spent:
            return None
        self._has_passed_budget = True
        text = f"It has spent {spent_of(usage, limits)}, and starts no more turns."
        command = f"hmz runs report {started.run}"
        return self._message("budget", started, "has reached its budget", text, command)

    def _long_wait(self, started: events.RunStarted, retry: events.Retrying) -> Message | None:
        # Parallel turns meet the same usage limit, and one message covers them all.
        if retry.at + retry.wait < self._waiting_until + _LONG_WAIT_SECONDS:
            return None
        self._waiting_until = retry.at + retry.wait
        error = brief(self._hide_secrets(retry.error), 500)
        text = f"{retry.role}: {error}\nIt will then try {retry.agent}."
        what = f"is waiting for {span(retry.wait)}"
        return self._message("wait", started, what, text, f"hmz attach {retry.run}")

    def _ended(
        self, started: events.RunStarted, ended: events.RunEnded, summary: list[Line]
    ) -> Message | None:
        heading, *details = (line for line, _ in summary)
        outcome, _, figures = heading.partition(started.name)[2].strip().partition(" · ")
        text = "\n".join([figures, *filter(None, [ended.error]), *map(str.strip, details)])
        return self._message(
            "end",
            started,
            outcome,
            text,
            f"hmz runs report {ended.run}",
            status=ended.status,
            exit_status=ended.exit_status,
            cost=ended.usage["cost"] if ended.priced else "",
        )

    def _message(
        self,
        occasion: Occasion,
        started: events.RunStarted,
        what: str,
        text: str,
        command: str,
        **details: object,
    ) -> Message | None:
        if occasion not in self._occasions:
            return None
        title = self._clean(f"hmz: {brief(started.name)} {what}")
        text = self._clean(text)
        if len(text) > _MAX_BODY:
            text = f"{text[: _MAX_BODY // 2]}\n…\n{text[-_MAX_BODY // 2 :]}"
        about = self._clean(f"{brief(self._hide_secrets(started.task))} (in {started.folder})")
        ending = [] if command in text else [self._clean(f"Next: {command}")]
        details |= {"event": occasion, "run": started.run, "flow": started.name}
        details |= {"folder": started.folder, "title": title, "next": command}
        variables = {f"HMZ_{key.upper()}": self._clean(str(one)) for key, one in details.items()}
        return Message(title, "\n\n".join([about, text, *ending]), variables)

    def _clean(self, text: str) -> str:
        return strip_control_codes(self._hide_secrets(text)).encode(errors="replace").decode()
