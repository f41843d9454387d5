"""How a session is stored in `ctx.state`. The keys are part of the record's format."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from hmz.engine._envs import workspace_of
from hmz.engine._grants import Grants
from hmz.engine._reporter import Reporter
from hmz.engine._scope import CallScope
from hmz.engine._sessions import SessionState, machine_name
from hmz.flows import Permission, PermissionKind, Session, StateNotSerializable


class SessionCodec:
    """Converts one call's sessions to and from JSON. `on_change` is called when that goes stale."""

    def __init__(self, scope: CallScope, grants: Grants, reporter: Reporter) -> None:
        self._scope = scope
        self._grants = grants
        self._reporter = reporter

    def encode(self, session: Session, *, on_change: Callable[[], None]) -> dict[str, Any]:
        state = session._handle
        if not isinstance(state, SessionState):
            # An outworlder's session has no conversation.
            return {"role": session.agent.role}
        if state.scope is not self._scope:
            raise TypeError("that session belongs to another flow call")
        state.on_change = on_change
        return {
            "role": session.agent.role,
            "cli": state.spec.driver.name,
            "agent": str(state.spec),
            "conversation": state.conversation_id if state.has_history else None,
            "machine": machine_name(state.workspace),
            "workdir": state.workspace.workdir,
            "permission": [kind.name for kind in vars(state.grant.permission).values()],
            "skills": list(state.grant.skills),
            "label": state.label,
        }

    def decode(self, stored: dict[str, Any], *, on_change: Callable[[], None]) -> Session:
        agent = self._grants.agents.get(stored["role"])
        if agent is None:
            raise StateNotSerializable(
                f"ctx.state holds a session of {stored['role']!r}, which this run was not given"
            )
        if "permission" in stored:
            permission = Permission(*(PermissionKind[kind] for kind in stored["permission"]))
            skills = tuple(skill for skill in stored["skills"] if skill in agent._skills)
            if permission != agent._permission and agent._permission.covers(permission):
                agent = agent.derive(permission=permission)
            if skills != agent._skills:
                agent = agent.derive(skills=skills)
        session = agent._handle.spawn(agent, stored.get("label", ""))
        if isinstance(state := session._handle, SessionState):
            state.on_change = on_change
            if stored.get("conversation") is not None:
                self._reconnect(state, stored)
        return session

    def _reconnect(self, state: SessionState, stored: dict[str, Any]) -> None:
        """Point a new session at the stored conversation, if this run has its CLI and machine."""
        specs = [
            spec
            for spec in (state.spec, *state.spec.fallbacks)
            if spec.driver.name == stored["cli"] and spec.driver.resumes
        ]
        workspaces = [
            workspace
            for workspace in (*map(workspace_of, self._grants.envs.values()), state.workspace)
            if machine_name(workspace) == stored["machine"]
        ]
        if not (specs and workspaces):
            self._reporter.warn(
                f"{stored['role']!r} starts a new conversation: this run cannot resume the one it "
                f"had with {stored['agent']}"
            )
            return
        state.spec = next((spec for spec in specs if str(spec) == stored["agent"]), specs[0])
        state.workspace = replace(workspaces[0], workdir=stored["workdir"])
        state.conversation_id, state.has_history = stored["conversation"], True
