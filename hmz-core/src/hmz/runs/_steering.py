"""Choosing the turn that the user means to steer."""

from hmz.engine import Engine
from hmz.flows import SessionError
from hmz.plugins import one_line


async def steer(engine: Engine | None, session: int | None, text: str, *, queued: bool) -> int:
    """Steer a session, by default the only one that is taking a turn, and return its number."""
    sessions = dict(engine.sessions) if engine else {}
    working = ", ".join(
        f"{number} ({one_line(one.label or one.grant.role.name)[:60]})"
        for number, one in sessions.items()
        if one.turn
    )
    if session is None:
        numbers = [number for number, one in sessions.items() if one.turn]
        if not numbers:
            raise SessionError("there is no turn to steer: no agent is working just now")
        if len(numbers) > 1:
            raise SessionError(f"{len(numbers)} sessions are working: name one of {working}")
        session = numbers[0]
    if session not in sessions:
        hint = f". The sessions that are working are {working}" if working else ""
        raise SessionError(f"there is no turn to steer: that session has ended{hint}")
    await sessions[session].steer(text, queued)
    return session
