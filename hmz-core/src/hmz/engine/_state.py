"""`ctx.state`: JSON values that are saved as they are written."""

import json
import uuid
from collections.abc import Iterator
from functools import partial
from typing import Any

from hmz.engine._reporter import Reporter
from hmz.engine._saved_values import encode_saved
from hmz.engine._stored_sessions import SessionCodec
from hmz.flows import FlowState, Session, StateNotSerializable
from hmz.plugins import events

# A stored session is an object with this one key.
_SESSION = "$hmz.session"


class State(FlowState):
    """The state of the call with `key`, starting from the JSON texts in `saved`."""

    def __init__(
        self, key: str, saved: dict[str, str], codec: SessionCodec, reporter: Reporter
    ) -> None:
        self._key = key
        self._values = saved
        self._codec = codec
        self._reporter = reporter
        # The sessions inside each value, by token. These references keep them open.
        self._sessions: dict[str, dict[str, Session]] = {}

    def __getitem__(self, name: str) -> Any:
        text = self._values[name]
        # The hook is called for every dict, so leave it out unless there may be a session.
        return json.loads(
            text, object_hook=partial(self._decode, name) if _SESSION in text else None
        )

    def __setitem__(self, name: str, value: Any) -> None:
        if not isinstance(name, str):
            raise StateNotSerializable(f"a key of ctx.state must be a string, not {name!r}")
        sessions: dict[str, Session] = {}
        text = encode_saved(value, f"ctx.state[{name!r}]", partial(self._encode, found=sessions))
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
        self._reporter.emit(events.StateWritten(key=self._key, name=name, value=text))

    def _encode(self, value: object, found: dict[str, Session]) -> object:
        """Return a session as JSON, and add it to `found`. A session always has the same token."""
        if not isinstance(value, Session):
            raise TypeError(f"a {type(value).__name__} is not JSON")
        known = (self._open_sessions() | found).items()
        token = next((token for token, session in known if session is value), uuid.uuid4().hex)
        stored = self._codec.encode(value, on_change=lambda: self._save_again(token))
        found[token] = value
        return {_SESSION: {"token": token, **stored}}

    def _decode(self, name: str, value: dict[str, Any]) -> object:
        if _SESSION not in value:
            return value
        stored = value[_SESSION]
        token = stored["token"]
        session = self._open_sessions().get(token) or self._codec.decode(
            stored, on_change=lambda: self._save_again(token)
        )
        self._sessions.setdefault(name, {})[token] = session
        return session

    def _open_sessions(self) -> dict[str, Session]:
        return {token: one for inside in self._sessions.values() for token, one in inside.items()}

    def _save_again(self, token: str) -> None:
        """Rewrite each value that holds this session, whose conversation has changed."""
        for name in [name for name, inside in self._sessions.items() if token in inside]:
            self[name] = self[name]
