"""The process that sends one message. It reads its job from stdin, and prints how that went.

It leads a process group, and ends by killing that, so nothing that a command started is left.
"""

import json
import logging
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from logging.handlers import BufferingHandler
from typing import Any, NoReturn

SENT = "sent"

_MAX_OUTPUT = 300
# In a chat service these would mention people, or make a link with other words on it.
_CHAT_MARKUP = re.compile(r"([@<])(?=\S)")


def _run_command(job: dict[str, Any]) -> str:
    with suppress(OSError):
        os.chdir(os.path.expanduser("~"))
    done = subprocess.run(
        job["command"],
        shell=True,
        input=f"{job['title']}\n\n{job['body']}\n".encode(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | job["variables"],
    )
    output = done.stdout.decode(errors="replace").strip()[-_MAX_OUTPUT:]
    return f"it exited {done.returncode}: {output}".removesuffix(": ") if done.returncode else SENT


def _send_to_url(job: dict[str, Any]) -> str:
    import apprise

    services = apprise.Apprise()
    if not services.add(job["url"]):
        return "Apprise does not know this kind of URL, or a part of it is missing"
    warnings = BufferingHandler(sys.maxsize)
    warnings.setLevel(logging.WARNING)
    logging.getLogger("apprise").addHandler(warnings)
    title, body = (_CHAT_MARKUP.sub("\\1\u200b", job[name]) for name in ("title", "body"))
    if services.notify(body, title, body_format=apprise.NotifyFormat.TEXT):
        return SENT
    return warnings.buffer[0].getMessage() if warnings.buffer else "the service did not take it"


def _finish(outcome: str) -> NoReturn:
    try:
        os.write(1, outcome.encode(errors="replace"))
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)
        os._exit(1)


def main() -> None:
    job = json.load(sys.stdin)
    signal.signal(signal.SIGALRM, lambda *_: _finish(f"it timed out after {job['timeout']:g}s"))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    signal.setitimer(signal.ITIMER_REAL, job["timeout"])
    try:
        outcome = _run_command(job) if "command" in job else _send_to_url(job)
    except Exception as error:
        outcome = f"{type(error).__name__}: {error}"
    _finish(outcome)


if __name__ == "__main__":
    main()
