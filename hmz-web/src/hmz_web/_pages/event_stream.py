"""Server-sent events."""

import anyio
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send


def server_event(name: str, data: bytes, id: int | None = None) -> bytes:
    head = f"event: {name}\n" + ("" if id is None else f"id: {id}\n")
    lines = b"".join(b"data: %s\n" % line for line in data.splitlines() or [b""])
    return head.encode() + lines + b"\n"


class EventStream(StreamingResponse):
    """Ends when the client leaves. Its base may only notice at the next event, hours later."""

    media_type = "text/event-stream"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with anyio.create_task_group() as tasks:

            async def cancel_on_disconnect() -> None:
                await self.listen_for_disconnect(receive)
                tasks.cancel_scope.cancel()

            tasks.start_soon(cancel_on_disconnect)
            await self.stream_response(send)
            tasks.cancel_scope.cancel()
