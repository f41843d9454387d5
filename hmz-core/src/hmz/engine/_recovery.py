"""What follows a failed prompt: a wait, then the next agent in the chain, then the error."""

from __future__ import annotations

import asyncio
import random
import time
from typing import TYPE_CHECKING

from hmz.engine._outcomes import describe
from hmz.flows import (
    EnvConnectionError,
    HarnessContended,
    HarnessDropped,
    HarnessKilled,
    HarnessMissing,
    HarnessNotInstalled,
    HarnessRefused,
    HarnessThrottled,
    ModelUnavailable,
)
from hmz.plugins import events, one_line, unmet_agent_requirement

if TYPE_CHECKING:
    from hmz.engine._engine import AgentSpec
    from hmz.engine._turns import Turn

_MAY_PASS = (HarnessThrottled, HarnessDropped, HarnessKilled, HarnessContended, EnvConnectionError)
_ANOTHER_MAY_WORK = (
    HarnessThrottled,
    HarnessDropped,
    HarnessKilled,
    HarnessRefused,
    ModelUnavailable,
    HarnessNotInstalled,
    HarnessMissing,
)
# So that turns which failed together do not all come back together.
_JITTER = 0.2
# A provider's Retry-After may be any number, and a date has a range.
_LATEST = 2**32


class Recovery:
    """The retries and fallbacks left for one prompt."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._session = turn.session
        self._tries = 0

    async def wait_or_raise(self, error: Exception) -> None:
        """Return when the prompt should be sent again."""
        turn, session = self._turn, self._session
        failed = session.performer
        wait = self._wait_after(error)
        if wait is None:
            fallback = self._fallback_after(error)
            if fallback is None:
                raise _with_mend(error, failed, turn.grant.role, turn.ledger.seconds_left)
            session.performer, self._tries, wait = fallback, 0, 0.0
            if not session.has_history:
                session.conversation_id = None
        if spent := turn.ledger.spent():
            raise spent from error
        turn.engine.emit(
            events.Retrying(
                session=session.number,
                role=turn.grant.role,
                error=str(describe(error)),
                agent=str(session.performer),
                wait=round(wait, 1),
            )
        )
        await asyncio.sleep(wait)
        if spent := turn.ledger.spent():
            raise spent from error

    def _wait_after(self, error: Exception) -> float | None:
        waits, session = self._turn.engine.policy.retry_waits, self._session
        if not isinstance(error, _MAY_PASS) or self._tries >= len(waits):
            return None
        if (
            session.has_history
            and session.conversation is None
            and not session.performer.driver.resumes
        ):
            return None
        wait = waits[self._tries] * (1 + random.uniform(0, _JITTER))
        self._tries += 1
        if isinstance(error, HarnessThrottled) and error.resets_at is not None:
            wait += max(error.resets_at - time.time(), 0)
        return wait if wait < self._turn.ledger.seconds_left else None

    def _fallback_after(self, error: Exception) -> AgentSpec | None:
        if not isinstance(error, _ANOTHER_MAY_WORK):
            return None
        grant, session = self._turn.grant, self._session
        chain = [grant.performer, *grant.performer.fallbacks]
        for candidate in chain[chain.index(session.performer) + 1 :]:
            driver = candidate.driver
            unfit = unmet_agent_requirement(
                grant.call.label, grant.declared, harness=driver.name, mixins=driver.mixins
            )
            if unfit:
                grant.call.engine.warn_once(f"not falling back to {candidate}: {unfit}")
            elif not session.has_history or (driver is session.performer.driver and driver.resumes):
                return candidate
        return None


def _with_mend(error: Exception, performer: AgentSpec, role: str, seconds_left: float) -> Exception:
    """`error`, on one line that ends with what the user can do about it."""
    driver = performer.driver
    mend = ""
    if isinstance(error, HarnessRefused) and driver.sign_in:
        mend = f"To sign in, {driver.sign_in}"
    elif isinstance(error, ModelUnavailable) and driver.sign_in:
        mend = (
            f"Name another with -a {role}={driver.name}/MODEL, "
            f"or sign in to an account that has it: {driver.sign_in}"
        )
    elif isinstance(error, HarnessNotInstalled) and driver.install:
        mend = f"Install it with `{driver.install}`"
    elif isinstance(error, HarnessThrottled) and error.resets_at is not None:
        resets = time.strftime("%b %d %H:%M", time.localtime(min(error.resets_at, _LATEST)))
        mend = f"The limit resets at {resets}: go on then"
        if error.resets_at - time.time() >= seconds_left:
            mend += ", or give a budget.duration long enough to wait for it"
    if mend:
        cause = one_line(error).removeprefix(f"{driver.name}: ").rstrip(".")
        error.args = (f"{performer}: {cause}. {mend}",)
    return error
