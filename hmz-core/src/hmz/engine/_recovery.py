"""Recovering from a failed prompt: retry it, then try each fallback, then raise."""

import asyncio
import math
import random
import time

from hmz.engine._agent_grant import AgentGrant
from hmz.engine._agent_spec import AgentSpec
from hmz.engine._config import EngineConfig
from hmz.engine._guards import unenforceable_hook, unenforceable_rules
from hmz.engine._health import AgentHealth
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
    SessionLost,
)
from hmz.plugins import one_line
from hmz.plugins._host.requirements import unmet_driver_requirement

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
_WILL_NOT_START = (HarnessNotInstalled, HarnessMissing)
# A usage limit that lasts longer, in seconds, is waited out only after the fallbacks have failed.
_LONG_WAIT = 60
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
        health: AgentHealth,
        ledger: Ledger,
        events: TurnEventEmitter,
        reporter: Reporter,
    ) -> None:
        self._grant = grant
        self._session = session
        self._retry_waits = config.retry_waits
        self._deny = config.deny
        self._health = health
        self._ledger = ledger
        self._events = events
        self._reporter = reporter
        self._retries = 0
        self._started_at = time.monotonic()
        self._given_up: list[AgentSpec] = []
        self._limits: dict[str, tuple[float, AgentSpec]] = {}
        """When each agent that was given up for a usage limit may be used again."""

    async def back_off(self) -> None:
        """Wait before the first attempt if the agent's last turns failed."""
        agent = self._grant.spec
        if (wait := self._health.delay(agent)) > 0:
            self._reporter.warn(f"{agent} keeps failing, so this turn waits {math.ceil(wait)}s")
            await self._sleep(min(wait, self._ledger.seconds_left))
            self._started_at = time.monotonic()

    def succeeded(self) -> None:
        self._health.succeeded(self._grant.spec, self._session.spec)

    async def wait_or_raise(self, error: Exception) -> None:
        """Return when the prompt should be sent again, or raise `error` if nothing is left."""
        session = self._session
        if isinstance(error, SessionLost):
            session.forget_history()
        wait = self._retry_wait(error)
        if wait is None:
            wait = self._change_agent(error)
        if wait is None:
            self._health.failed(self._grant.spec, self._started_at)
            role = self._grant.role.name
            raise _with_hint(error, session.spec, role, self._ledger.seconds_left)
        if exceeded := self._ledger.exceeded():
            raise exceeded from error
        self._events.retrying(error, session.spec, wait)
        await self._sleep(wait)

    async def _sleep(self, seconds: float) -> None:
        """Wait, then raise `BudgetExceeded` if the budget was spent meanwhile."""
        # The loop's clock stops while the machine is suspended, but a provider's does not.
        until = time.time() + seconds
        while (left := until - time.time()) > _LONG_WAIT:
            await asyncio.sleep(_LONG_WAIT)
        await asyncio.sleep(min(left, seconds))
        if exceeded := self._ledger.exceeded():
            raise exceeded

    def _retry_wait(self, error: Exception) -> float | None:
        """Return the wait before trying the same agent again, or None if another comes first."""
        session = self._session
        # A CLI that has answered, and now will not start, is probably being updated.
        is_updating = isinstance(error, _WILL_NOT_START) and self._health.has_worked(session.spec)
        if not (isinstance(error, _RETRYABLE) or is_updating):
            return None
        if not self._retry_waits:
            return None
        if session.has_history and session.conversation is None and not session.spec.driver.resumes:
            return None
        has_retries_left = self._retries < len(self._retry_waits)
        wait = self._retry_waits[self._retries if has_retries_left else -1]
        wait *= 1 + random.uniform(0, _JITTER)
        self._retries += 1
        if isinstance(error, HarnessThrottled) and error.resets_at is not None:
            wait += (until_reset := max(error.resets_at - time.time(), 0))
            if until_reset > _LONG_WAIT:
                self._limits[str(session.spec)] = (time.time() + wait, session.spec)
                return None
        return wait if has_retries_left and wait < self._ledger.seconds_left else None

    def _change_agent(self, error: Exception) -> float | None:
        """Move to a fallback, else to the agent whose limit resets first. Return the wait."""
        if not isinstance(error, _WORTH_A_FALLBACK):
            return None
        session, spec = self._session, self._grant.spec
        self._given_up.append(session.spec)
        untried = [(0.0, one) for one in (spec, *spec.fallbacks) if one not in self._given_up]
        for ready_at, agent in (*untried, *sorted(self._limits.values(), key=lambda one: one[0])):
            wait = max(ready_at - time.time(), 0)
            if wait < self._ledger.seconds_left and self._can_take_over(agent):
                self._limits.pop(str(agent), None)
                if agent != session.spec and not session.has_history:
                    session.conversation_id = None
                session.spec, self._retries = agent, 0
                return wait
        return None

    def _can_take_over(self, agent: AgentSpec) -> bool:
        session = self._session
        if agent == session.spec:
            return True
        if unmet := self._unmet_requirement(agent):
            self._reporter.warn_once(f"not falling back to {agent}: {unmet}")
            return False
        driver = agent.driver
        return not session.has_history or (driver is session.spec.driver and driver.resumes)

    def _unmet_requirement(self, agent: AgentSpec) -> Exception | None:
        role = self._grant.role
        errors = (
            unmet_driver_requirement(self._session.scope.label, role, agent.driver),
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
    elif isinstance(error, SessionLost):
        hint = "The session's history is gone, so its next turn starts a new conversation"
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
