"""Blocking wrappers around an agent and a session."""

import subprocess
from collections.abc import Callable, Sequence
from typing import Any

from hmz._sync._thread import FlowThread
from hmz.flows import (
    Agent,
    CapabilityNotGranted,
    GoalCommandAgentMixin,
    HarnessError,
    LoopCommandAgentMixin,
    Session,
    UnsupportedOperation,
)
from hmz.flows._runtime import runtime_for
from hmz.flows._synchronous import BlockingAgent


class _Role(Agent):
    _optional_mixins = frozenset({GoalCommandAgentMixin, LoopCommandAgentMixin})


class AgentBase(BlockingAgent):
    """An agent whose turns block. A synchronous flow is given one for each of its roles."""

    _role = _Role

    def __init__(self, agent: Agent, thread: FlowThread) -> None:
        self._agent = agent
        self._thread = thread

    def __call__(self, prompt: str, *, suppress: bool = False) -> str:
        """Take one turn in a new session. See `SessionBase.__call__`."""
        return self.new()(prompt, suppress=suppress)

    def new(self) -> "SessionBase":
        """Return a new session, which remembers its earlier turns."""
        return SessionBase(self._thread.wait_for(self._agent.spawn()), self._thread)

    @classmethod
    async def _run_flow(cls, body: Callable[[list[Any]], object], agents: Sequence[Agent]) -> Any:
        thread = FlowThread(runtime_for("a synchronous flow"))
        return await thread.run(lambda: body([cls(agent, thread) for agent in agents]))


class SessionBase:
    """A session whose turns block."""

    def __init__(self, session: Session, thread: FlowThread) -> None:
        self._session = session
        self._thread = thread

    def __call__(self, prompt: str, *, suppress: bool = False) -> str:
        """Take one turn, and return its final text.

        Args:
            prompt: What to send to the agent.
            suppress: Return "" for a failed turn instead of raising `CalledProcessError`.

        Raises:
            subprocess.CalledProcessError: The turn failed. The error is its `HarnessError` too.
            BudgetExceeded: The budget is spent.
            FlowCancelled: The run was stopped.
            UnsupportedOperation: The CLI lacks the slash command that `prompt` starts with.
        """
        agent = self._session.agent
        try:
            return self._thread.wait_for(agent.run(prompt, session=self._session))
        except CapabilityNotGranted:
            command = prompt.split()[0]
            raise UnsupportedOperation(f"{agent.harness} has no {command} feature") from None
        except UnsupportedOperation:
            raise
        except HarnessError as error:
            if suppress:
                return ""
            raise _as_process_error(error, agent.harness) from None


def _as_process_error(error: HarnessError, command: str) -> HarnessError:
    """Return a copy of `error` that is also a `subprocess.CalledProcessError`."""
    kind = type(error)
    members = {
        "__init__": Exception.__init__,
        "__str__": Exception.__str__,
        "__module__": kind.__module__,
    }
    combined = type(kind.__name__, (kind, subprocess.CalledProcessError), members)
    copy: HarnessError = combined(*error.args)
    vars(copy).update(vars(error), returncode=1, cmd=command, output="", stderr=str(error))
    return copy
