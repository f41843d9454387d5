"""Recovering from a failed prompt: retry it, then try each fallback, then raise."""

import asyncio
import random
import time

from hmz.engine._agent_grant import AgentGrant
from hmz.engine._agent_spec import AgentSpec
from hmz.engine._config import EngineConfig
from hmz.engine._guards import unenforceable_hook, unenforceable_rules
from hmz.engine._ledger import Ledger
from hmz.engine._reporter import Reporter
from hmz.engine._sessions import SessionState
from hmz.engine._turn_events import TurnEventEmitter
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
from hmz.plugins import one_line, unmet_agent_requirement

_RETRYABLE = (HarnessThrottled, HarnessDropped, HarnessKilled, HarnessContended, EnvConnectionError)
_WORTH_A_FALLBACK = (
    HarnessThrottled,
    HarnessDropped,
    HarnessKilled,
    HarnessRefused,
    ModelUnavailable,
    HarnessNotInstalled,
    HarnessMissing,
)
# Spreads out the retries of turns that failed together.
_JITTER = 0.2
# A provider's Retry-After can be larger than `time.localtime` accepts.
_MAX_TIMESTAMP = 2**32


class Recovery:
    """The retries and fallbacks that are left for one prompt."""

    def __init__(
        self,
        grant: AgentGrant,
        session: SessionState,
        *,
        config: EngineConfig,
        ledger: Ledger,
        events: TurnEventEmitter,
        reporter: Reporter,
    ) -> None:
        self._grant = grant
        self._session = session
        self._retry_waits = config.retry_waits
        self._deny = config.deny
        self._ledger = ledger
        self._events = events
        self._reporter = reporter
        self._retries = 0

    async def wait_or_raise(self, error: Exception) -> None:
        """Return when the prompt should be sent again, or raise `error` if nothing is left."""
        session = self._session
        wait = self._next_wait(error)
        if wait is None:
            fallback = self._next_fallback(error)
            if fallback is None:
                role = self._grant.role.name
                raise _with_hint(error, session.spec, role, self._ledger.seconds_left)
            session.spec, self._retries, wait = fallback, 0, 0.0
            if not session.has_history:
                session.conversation_id = None
        if exceeded := self._ledger.exceeded():
            raise exceeded from error
        self._events.retrying(error, session.spec, wait)
        await asyncio.sleep(wait)
        if exceeded := self._ledger.exceeded():
            raise exceeded from error

    def _next_wait(self, error: Exception) -> float | None:
        session = self._session
        if not isinstance(error, _RETRYABLE) or self._retries >= len(self._retry_waits):
            return None
        if session.has_history and session.conversation is None and not session.spec.driver.resumes:
            return None
        wait = self._retry_waits[self._retries] * (1 + random.uniform(0, _JITTER))
        self._retries += 1
        if isinstance(error, HarnessThrottled) and error.resets_at is not None:
            wait += max(error.resets_at - time.time(), 0)
        return wait if wait < self._ledger.seconds_left else None

    def _next_fallback(self, error: Exception) -> AgentSpec | None:
        if not isinstance(error, _WORTH_A_FALLBACK):
            return None
        grant, session = self._grant, self._session
        chain = [grant.spec, *grant.spec.fallbacks]
        for candidate in chain[chain.index(session.spec) + 1 :]:
            driver = candidate.driver
            if unmet := self._unmet_requirement(candidate):
                self._reporter.warn_once(f"not falling back to {candidate}: {unmet}")
            elif not session.has_history or (driver is session.spec.driver and driver.resumes):
                return candidate
        return None

    def _unmet_requirement(self, agent: AgentSpec) -> Exception | None:
        label, role, driver = self._session.scope.label, self._grant.role, agent.driver
        errors = (
            unmet_agent_requirement(label, role, harness=driver.name, mixins=driver.mixins),
            unenforceable_rules(self._deny, role.name, agent),
            *(
                unenforceable_hook(kind, role.name, agent)
                for kind in self._grant.hooks.inherited_kinds
            ),
        )
        return next(filter(None, errors), None)


def _with_hint(error: Exception, agent: AgentSpec, role: str, seconds_left: float) -> Exception:
    """Return `error`, reworded as one line that ends with what the user can do about it."""
    driver = agent.driver
    hint = ""
    if isinstance(error, HarnessRefused) and driver.sign_in:
        hint = f"To sign in, {driver.sign_in}"
    elif isinstance(error, ModelUnavailable) and driver.sign_in:
        hint = (
            f"Name another with -a {role}={driver.name}/MODEL, "
            f"or sign in to an account that has it: {driver.sign_in}"
        )
    elif isinstance(error, HarnessNotInstalled) and driver.install:
        hint = f"Install it with `{driver.install}`"
    elif isinstance(error, HarnessThrottled) and error.resets_at is not None:
        resets = time.strftime("%b %d %H:%M", time.localtime(min(error.resets_at, _MAX_TIMESTAMP)))
        hint = f"The limit resets at {resets}: try again then"
        if error.resets_at - time.time() >= seconds_left:
            hint += ", or give a budget.duration long enough to wait for it"
    if hint:
        cause = one_line(error).removeprefix(f"{driver.name}: ").rstrip(".")
        error.args = (f"{agent}: {cause}. {hint}",)
    return error
