"""`ctx.state`: JSON, saved as it is written, in which a session is kept as its conversation."""

from __future__ import annotations

import json
import uuid
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from hmz.engine._envs import EnvGrant
from hmz.engine._sessions import SessionState, machine_name
from hmz.flows import FlowState, Permission, PermissionKind, Session, StateNotSerializable
from hmz.plugins import events, limits

if TYPE_CHECKING:
    from hmz.engine._calls import Call

_SESSION = "$hmz.session"


class State(FlowState):
    def __init__(self, call: Call, saved: dict[str, str]) -> None:
        self._call = call
        self._values = saved
        # By name and then token. Holding a session here is what keeps it open.
        self._sessions: dict[str, dict[str, Session]] = {}
        self._met: dict[str, Session] = {}
        self._encoder = json.JSONEncoder(allow_nan=False, default=self._encode)

    def __getitem__(self, name: str) -> Any:
        text = self._values[name]
        if _SESSION not in text:
            return json.loads(text)
        return json.loads(text, object_hook=lambda value: self._decode(name, value))

    def __setitem__(self, name: str, value: Any) -> None:
        if not isinstance(name, str):
            raise StateNotSerializable(f"a key of ctx.state must be a string, not {name!r}")
        sessions = self._met = {}
        try:
            text = self._encoder.encode(value)
        except (TypeError, ValueError, RecursionError) as error:
            raise StateNotSerializable(
                f"ctx.state[{name!r}] cannot be kept: {error}. Store JSON: lists, dicts of plain "
                "values, or model.model_dump(mode='json')"
            ) from None
        if len(text) > limits.STATE_VALUE_BYTES:
            raise StateNotSerializable(
                f"ctx.state[{name!r}] is over {limits.STATE_VALUE_BYTES // limits.MIB} MiB: "
                "write it to a file, and keep the path"
            )
        if self._values.get(name) != text:
            self._save(name, text)
            self._values[name] = text
        if sessions:
            self._sessions[name] = sessions
        else:
            self._sessions.pop(name, None)

    def __delitem__(self, name: str) -> None:
        if name not in self._values:
            raise KeyError(name)
        self._save(name, None)
        del self._values[name]
        self._sessions.pop(name, None)

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return "{" + ", ".join(f"{name!r}: {text}" for name, text in self._values.items()) + "}"

    def _save(self, name: str, text: str | None) -> None:
        self._call.engine.emit(events.StateWritten(key=self._call.key, name=name, value=text))

    def _encode(self, value: object) -> object:
        if not isinstance(value, Session):
            raise TypeError(f"a {type(value).__name__} is not JSON")
        state = value._handle
        if isinstance(state, SessionState) and state.opener.call is not self._call:
            raise TypeError("that session belongs to another flow call")
        token = next((token for token, one in self._kept() if one is value), uuid.uuid4().hex)
        token = next((token for token, one in self._met.items() if one is value), token)
        self._met[token] = value
        kept: dict[str, Any] = {"token": token, "role": value.agent.role}
        if isinstance(state, SessionState):
            state.on_change = lambda: self._refresh(token)
            kept |= {
                "cli": state.performer.driver.name,
                "agent": str(state.performer),
                "conversation": state.conversation_id if state.has_history else None,
                "machine": machine_name(state.workspace),
                "workdir": state.workspace.workdir,
                "permission": [kind.name for kind in vars(state.opener.permission).values()],
                "skills": state.opener.skills,
            }
        return {_SESSION: kept}

    def _decode(self, name: str, value: dict[str, Any]) -> object:
        if _SESSION not in value:
            return value
        kept = value[_SESSION]
        session = dict(self._kept()).get(kept["token"]) or self._revive(kept)
        self._sessions.setdefault(name, {})[kept["token"]] = session
        return session

    def _kept(self) -> Iterator[tuple[str, Session]]:
        return (pair for sessions in self._sessions.values() for pair in sessions.items())

    def _refresh(self, token: str) -> None:
        for name in [name for name, sessions in self._sessions.items() if token in sessions]:
            self[name] = self[name]

    def _revive(self, kept: dict[str, Any]) -> Session:
        agent = self._call.grants.agents.get(kept["role"])
        if agent is None:
            raise StateNotSerializable(
                f"ctx.state holds a session of {kept['role']!r}, which this run was not given"
            )
        if "permission" in kept:
            permission = Permission(*(PermissionKind[kind] for kind in kept["permission"]))
            skills = tuple(skill for skill in kept["skills"] if skill in agent._skills)
            if permission != agent._permission and agent._permission.covers(permission):
                agent = agent.derive(permission=permission)
            if skills != agent._skills:
                agent = agent.derive(skills=skills)
        session = agent._handle.spawn(agent)
        if isinstance(state := session._handle, SessionState):
            state.on_change = lambda: self._refresh(kept["token"])
            if kept.get("conversation") is not None:
                self._reconnect(state, kept)
        return session

    def _reconnect(self, state: SessionState, kept: dict[str, Any]) -> None:
        """Point a new session at the kept conversation, if this run has its CLI and machine."""
        chain = [state.performer, *state.performer.fallbacks]
        performers = [one for one in chain if one.driver.name == kept["cli"] and one.driver.resumes]
        handles = [env._handle for env in self._call.grants.envs.values()]
        workspaces = [one.workspace for one in handles if isinstance(one, EnvGrant)]
        there = [
            one for one in (*workspaces, state.workspace) if machine_name(one) == kept["machine"]
        ]
        if not (performers and there):
            self._call.engine.services.notify(
                f"{kept['role']!r} starts a new conversation: this run cannot take up the one it "
                f"had with {kept['agent']}",
                "warning",
            )
            return
        state.performer = next(
            (one for one in performers if str(one) == kept["agent"]), performers[0]
        )
        state.workspace = replace(there[0], workdir=kept["workdir"])
        state.conversation_id, state.has_history = kept["conversation"], True
