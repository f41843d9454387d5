"""One Slurm job: asking for it, waiting in the queue, and giving it back."""

import asyncio
import os
import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import NamedTuple

from hmz.flows.errors import EnvConnectionError, EnvUnavailable, ResourceUnmet
from hmz.plugins import RUN_MARK, Machine, run_shielded, strip_control_codes
from hmz_env_remote import _holder
from hmz_env_remote._clients import ask, client_variables
from hmz_env_remote._remote import last_words
from hmz_env_remote._stalemate import is_stalemate

_JOB = re.compile(rf"(?:job allocation|{_holder.GRANTED}) (\d+)")
# What salloc says of a request that no node could meet.
_REFUSED_FOR_GOOD = re.compile(
    r"node configuration is not available|can ?not be satisfied|Invalid generic resource"
    r"|More processors requested|time limit is invalid|Node count specification invalid"
    r"|Invalid Trackable RESource|Max(?!Submit)\w*Per(Job|Node|User)|QOSMin"
)
# Unless the cluster sets EnforcePartLimits, it queues such a request for ever, with these reasons.
_QUEUED_FOR_GOOD = re.compile(
    r"Partition(Config|NodeLimit|TimeLimit)|BadConstraints|MaxMemPerLimit|\w*Max\w*Per(Job|Node)\w*"
    r"|QOSMin\w+|Job's \w+ not permitted to use this partition.*"
)
_LIVE_STATES = {"RUNNING", "CONFIGURING", "SUSPENDED", "STOPPED", "RESIZING", "SIGNALING"}
_ENDINGS = {
    "TIMEOUT": "reached its time limit",
    "CANCELLED": "was cancelled",
    "PREEMPTED": "was preempted",
    "NODE_FAIL": "lost its node",
    "OUT_OF_MEMORY": "ran out of memory",
}
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 30.0


class _Standing(NamedTuple):
    state: str
    reason: str


class Allocation:
    """Call `release` however `acquire` ends.

    `here` is the machine that hmz runs on, and `fellows` comes to hold all the run's allocations.
    """

    def __init__(
        self,
        role: str,
        here: Machine,
        notify: Callable[[str], None],
        fellows: Sequence["Allocation"],
    ) -> None:
        self.job = ""
        self._role = role
        self._here = here
        self._notify = notify
        self._holder: asyncio.subprocess.Process | None = None
        self._fellows = fellows
        self._is_running = False
        self._said = ""
        self._ending = ""

    async def acquire(self, options: Sequence[str]) -> None:
        """Return once the job is running."""
        await run_shielded(self._start_holder(options))
        granted = asyncio.ensure_future(self._is_granted())
        watching = asyncio.ensure_future(self._watch_queue(options))
        try:
            await asyncio.wait([granted, watching], return_when=asyncio.FIRST_COMPLETED)
            if watching.done():
                watching.result()
            if not granted.result():
                raise self._refusal(options)
            self._is_running = True
        finally:
            granted.cancel()
            watching.cancel()
            await run_shielded(asyncio.gather(granted, watching, return_exceptions=True))

    async def check(self) -> None:
        """Raise `EnvUnavailable` if the job has ended."""
        standing = None if self._ending else await self._standing()
        if standing and standing.state not in _LIVE_STATES:
            state = "TIMEOUT" if standing.reason == "TimeLimit" else standing.state
            self._ending = _ENDINGS.get(state, "was cancelled, or has ended")
        if self._ending:
            raise EnvUnavailable(
                f"{self._role}: Slurm job {self.job} {self._ending}: `hmz resume` asks for another"
            )

    async def release(self) -> None:
        if self._holder is not None:
            assert self._holder.stdin is not None
            # A byte, as a flow's own fork may hold the pipe open.
            await run_shielded(self._holder.communicate(b"\n"))
            self._holder = None

    async def _start_holder(self, options: Sequence[str]) -> None:
        self._holder = await asyncio.create_subprocess_exec(
            *(sys.executable, "-I", "-S", _holder.__file__, str(os.getpid()), *options),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            env={**client_variables(), RUN_MARK: ""},
            # A terminal's Ctrl-C is for hmz alone, which still needs the job to wind up.
            start_new_session=True,
        )

    async def _is_granted(self) -> bool:
        assert self._holder is not None
        assert self._holder.stdout is not None
        async for raw in self._holder.stdout:
            line = strip_control_codes(raw.decode(errors="replace"))
            if job := _JOB.search(line):
                self.job = job[1]
            if _holder.GRANTED in line:
                return True
            self._said += re.sub(r"^salloc: (error: )?", "", line)
        return False

    async def _watch_queue(self, options: Sequence[str]) -> None:
        """Weigh the wait and tell of it at each change, and each time that it has doubled."""
        began, pause = time.monotonic(), _FIRST_PAUSE_SECONDS
        told, next_telling = None, 0.0
        while True:
            await asyncio.sleep(pause)
            if not self.job:
                continue
            pause = min(pause * 1.5, _LONGEST_PAUSE_SECONDS)
            standing = await self._standing()
            if standing is None or standing.state != "PENDING":
                continue
            if _QUEUED_FOR_GOOD.fullmatch(standing.reason):
                raise self._unmet(options, standing.reason)
            held = {one.job: one._role for one in self._fellows if one._is_running}
            waited = time.monotonic() - began
            if (standing.reason, held) != told or waited >= next_telling:
                told, next_telling = (standing.reason, held), waited + min(waited + 1, 300)
                await self._refuse_a_stalemate(options, standing.reason, held)
                why = "" if standing.reason == "None" else f" ({standing.reason})"
                self._notify(
                    f"{self._role}: Slurm job {self.job} has been in the queue for "
                    f"{timedelta(seconds=round(waited))}{why}"
                )

    async def _standing(self) -> _Standing | None:
        """None if the controller does not say."""
        command = ["squeue", "--noheader", "--states=all", f"--jobs={self.job}", "--format=%T %r"]
        answer = await ask(self._here, *command)
        if answer.text is None and "Invalid job id" not in answer.complaint:
            return None
        state, _, reason = (answer.text or "").partition(" ")
        return _Standing(state, reason.strip())

    async def _refuse_a_stalemate(
        self, options: Sequence[str], reason: str, held: Mapping[str, str]
    ) -> None:
        """`held` has the role of each job that the run holds."""
        if not await is_stalemate(self._here, self.job, options, reason, held):
            return
        if not held:
            raise self._unmet(options, reason)
        raise ResourceUnmet(
            f"{self._role}: Slurm can never grant `{' '.join(options)}` while this run holds a job "
            f"for {', '.join(held.values())} ({reason}): all roles need their jobs at once, so ask "
            "for less, or put one on another partition or machine"
        )

    def _refusal(self, options: Sequence[str]) -> Exception:
        said = last_words(self._said)
        if _REFUSED_FOR_GOOD.search(self._said):
            return self._unmet(options, said)
        if "Unable to contact slurm controller" in self._said:
            return EnvConnectionError(f"{self._role}: cannot reach Slurm: {said}")
        if self.job:
            return EnvUnavailable(
                f"{self._role}: Slurm job {self.job} was cancelled before it started: {said}"
            )
        return EnvUnavailable(f"{self._role}: Slurm refused `salloc {' '.join(options)}`: {said}")

    def _unmet(self, options: Sequence[str], reason: str) -> ResourceUnmet:
        return ResourceUnmet(
            f"{self._role}: Slurm can never grant `{' '.join(options)}` ({reason}): "
            "ask for less, or name another partition"
        )
