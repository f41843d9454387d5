"""Delivering a message to each target, by a process of its own.

A process can be killed if it hangs, keeps Apprise's slow import out of the run, and finishes even
if hmz has to exit at once.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import asdict

from hmz.plugins import RUN_MARK, one_line
from hmz_notify._messages import Message
from hmz_notify._sender import SENT
from hmz_notify._settings import NotifySettings


class Delivery:
    """One message on its way to one target. `name` says which, and has no secret in it."""

    def __init__(self, name: str, job: Mapping[str, object], variables: Mapping[str, str]) -> None:
        self.name = name
        with tempfile.TemporaryFile() as stdin:
            stdin.write(json.dumps(job).encode())
            stdin.seek(0)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "hmz_notify._sender"],
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                # Not in the run's folder, where an agent may have put a program of the same name.
                cwd="/",
                env={**variables, RUN_MARK: ""},
                start_new_session=True,
            )

    def wait(self) -> str:
        """Block until it is over. Return what went wrong, or "" if the message was sent."""
        outcome = self._process.communicate()[0].decode(errors="replace")
        return "" if outcome == SENT else one_line(outcome) or "its sender crashed"


def deliver(
    message: Message, settings: NotifySettings, variables: Mapping[str, str] = os.environ
) -> list[Delivery]:
    """Start sending `message` to every target. Raises `OSError` if no process can start."""
    targets = {"the command": {"command": settings.command}} if settings.command else {}
    for number, url in enumerate(settings.urls, 1):
        scheme, has_scheme, _ = url.partition("://")
        targets[f"URL {number}" + (f" ({scheme})" if has_scheme else "")] = {"url": url}
    job = {**asdict(message), "timeout": settings.timeout}
    return [Delivery(name, job | target, variables) for name, target in targets.items()]
