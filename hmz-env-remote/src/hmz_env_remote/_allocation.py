"""One Slurm job: requesting it, waiting in the queue, and releasing it."""

import asyncio
import logging
import os
import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import NamedTuple

from hmz.flows.errors import EnvConnectionError, EnvUnavailable, ResourceUnmet
from hmz.plugins import RUN_MARK, Machine, run_shielded, strip_control_codes
from hmz_env_remote import _allocation_guard
from hmz_env_remote._clients import client_variables, run_client
from hmz_env_remote._deadlock import is_deadlocked
from hmz_env_remote._remote import stderr_tail

log = logging.getLogger("hmz.env.slurm")

_JOB = re.compile(rf"(?:job allocation|{_allocation_guard.GRANTED}) (\d+)")
# salloc's errors for a request that no node could ever satisfy.
_UNSATISFIABLE_ERRORS = re.compile(
    r"node configuration is not available|can ?not be satisfied|Invalid generic resource"
    r"|More processors requested|time limit is invalid|Node count specification invalid"
    r"|Invalid Trackable RESource|Max(?!Submit)\w*Per(Job|Node|User)|QOSMin"
)
# Unless the cluster sets EnforcePartLimits, such a request stays queued forever, with one of these
# reasons.
_UNSATISFIABLE_REASONS = re.compile(
    r"Partition(Config|NodeLimit|TimeLimit)|BadConstraints|MaxMemPerLimit|\w*Max\w*Per(Job|Node)\w*"
    r"|QOSMin\w+|Job's \w+ not permitted to use this partition.*"
)
_LIVE_STATES = {"RUNNING", "CONFIGURING", "SUSPENDED", "STOPPED", "RESIZING", "SIGNALING"}
_END_REASONS = {
    "TIMEOUT": "reached its time limit",
    "CANCELLED": "was cancelled",
    "PREEMPTED": "was preempted",
    "NODE_FAIL": "lost its node",
    "OUT_OF_MEMORY": "ran out of memory",
}
_FIRST_POLL_SECONDS, _MAX_POLL_SECONDS = 0.5, 30.0


class _JobStatus(NamedTuple):
    state: str
    reason: str


class Allocation:
    """The Slurm job of one role. Always call `release`, even if `acquire` fails.

    Args:
        role: The environment role that the job is for.
        local: The machine that hmz runs on.
        notify: Shows a progress message to the user.
        run_allocations: All the run's allocations. The caller keeps adding to this list.
    """

    def __init__(
        self,
        role: str,
        local: Machine,
        notify: Callable[[str], None],
        run_allocations: Sequence["Allocation"],
    ) -> None:
        self.job = ""
        self._role = role
        self._local = local
        self._notify = notify
        self._guard: asyncio.subprocess.Process | None = None
        self._run_allocations = run_allocations
        self._is_running = False
        self._salloc_output = ""
        self._end_reason = ""

    async def acquire(self, options: Sequence[str]) -> None:
        """Submit the job with these salloc options, and wait until it is running."""
        await run_shielded(self._start_guard(options))
        granted = asyncio.ensure_future(self._wait_for_grant())
        watching = asyncio.ensure_future(self._watch_queue(options))
        try:
            await asyncio.wait([granted, watching], return_when=asyncio.FIRST_COMPLETED)
            if watching.done():
                watching.result()
            if not granted.result():
                raise self._salloc_error(options)
            self._is_running = True
            log.debug("%s: Slurm job %s was granted", self._role, self.job)
        finally:
            granted.cancel()
            watching.cancel()
            await run_shielded(asyncio.gather(granted, watching, return_exceptions=True))

    async def check(self) -> None:
        """Raise `EnvUnavailable` if the job has ended."""
        status = None if self._end_reason else await self._query_status()
        if status and status.state not in _LIVE_STATES:
            state = "TIMEOUT" if status.reason == "TimeLimit" else status.state
            self._end_reason = _END_REASONS.get(state, "was cancelled, or has ended")
            log.debug("%s: Slurm job %s %s", self._role, self.job, self._end_reason)
        if self._end_reason:
            raise EnvUnavailable(
                f"{self._role}: Slurm job {self.job} {self._end_reason}: "
                "`hmz resume` requests a new one"
            )

    async def release(self) -> None:
        if self._guard is not None:
            assert self._guard.stdin is not None
            # Send a byte: closing the pipe is not enough if a flow's fork holds it open.
            await run_shielded(self._guard.communicate(b"\n"))
            self._guard = None
            log.debug("%s: salloc has exited (job: %s)", self._role, self.job or "none")

    async def _start_guard(self, options: Sequence[str]) -> None:
        log.debug("%s: running salloc %s", self._role, " ".join(options))
        self._guard = await asyncio.create_subprocess_exec(
            *(sys.executable, "-I", "-S", _allocation_guard.__file__, str(os.getpid()), *options),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            env={**client_variables(), RUN_MARK: ""},
            # Keep Ctrl-C from releasing the job: hmz still needs it while the flow cleans up.
            start_new_session=True,
        )

    async def _wait_for_grant(self) -> bool:
        assert self._guard is not None
        assert self._guard.stdout is not None
        async for raw in self._guard.stdout:
            line = strip_control_codes(raw.decode(errors="replace"))
            if job := _JOB.search(line):
                self.job = job[1]
            if _allocation_guard.GRANTED in line:
                return True
            self._salloc_output += re.sub(r"^salloc: (error: )?", "", line)
        return False

    async def _watch_queue(self, options: Sequence[str]) -> None:
        """Report the wait and check for deadlock when the reason changes or the wait doubles."""
        started, pause = time.monotonic(), _FIRST_POLL_SECONDS
        last_reported, next_report = None, 0.0
        while True:
            await asyncio.sleep(pause)
            if not self.job:
                continue
            pause = min(pause * 1.5, _MAX_POLL_SECONDS)
            status = await self._query_status()
            if status is None or status.state != "PENDING":
                continue
            if _UNSATISFIABLE_REASONS.fullmatch(status.reason):
                raise self._unsatisfiable_error(options, status.reason)
            held = {one.job: one._role for one in self._run_allocations if one._is_running}
            waited = time.monotonic() - started
            if (status.reason, held) != last_reported or waited >= next_report:
                last_reported, next_report = (status.reason, held), waited + min(waited + 1, 300)
                await self._check_deadlock(options, status.reason, held)
                why = "" if status.reason == "None" else f" ({status.reason})"
                self._notify(
                    f"{self._role}: Slurm job {self.job} has been in the queue for "
                    f"{timedelta(seconds=round(waited))}{why}"
                )

    async def _query_status(self) -> _JobStatus | None:
        """Return the job's state and reason, or None if the controller does not answer."""
        command = ["squeue", "--noheader", "--states=all", f"--jobs={self.job}", "--format=%T %r"]
        result = await run_client(self._local, *command)
        if result.stdout is None and "Invalid job id" not in result.stderr:
            return None
        state, _, reason = (result.stdout or "").partition(" ")
        return _JobStatus(state, reason.strip())

    async def _check_deadlock(
        self, options: Sequence[str], reason: str, held: Mapping[str, str]
    ) -> None:
        """Raise `ResourceUnmet` on a deadlock. `held` maps the run's running jobs to roles."""
        if not await is_deadlocked(self._local, self.job, options, reason, held):
            return
        if not held:
            raise self._unsatisfiable_error(options, reason)
        raise ResourceUnmet(
            f"{self._role}: Slurm can never grant `{' '.join(options)}` while this run holds a job "
            f"for {', '.join(held.values())} ({reason}): all roles need their jobs at once, so ask "
            "for less, or put one on another partition or machine"
        )

    def _salloc_error(self, options: Sequence[str]) -> Exception:
        output = stderr_tail(self._salloc_output)
        if _UNSATISFIABLE_ERRORS.search(self._salloc_output):
            return self._unsatisfiable_error(options, output)
        if "Unable to contact slurm controller" in self._salloc_output:
            return EnvConnectionError(f"{self._role}: cannot reach Slurm: {output}")
        if self.job:
            return EnvUnavailable(
                f"{self._role}: Slurm job {self.job} was cancelled before it started: {output}"
            )
        return EnvUnavailable(f"{self._role}: Slurm refused `salloc {' '.join(options)}`: {output}")

    def _unsatisfiable_error(self, options: Sequence[str], reason: str) -> ResourceUnmet:
        return ResourceUnmet(
            f"{self._role}: Slurm can never grant `{' '.join(options)}` ({reason}): "
            "ask for less, or name another partition"
        )
