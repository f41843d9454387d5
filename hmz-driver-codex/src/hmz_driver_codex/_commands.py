"""Killing the commands of some threads, in a server that keeps serving others."""

from collections.abc import Collection

from hmz.plugins import end_marked
from hmz_driver_codex._server import Server


async def end_commands(server: Server, threads: Collection[str]) -> None:
    for thread in threads:
        await server.try_call("thread/backgroundTerminals/clean", threadId=thread)
    # Ending a server already kills all its commands.
    if threads and server.failure is None:
        await end_marked(server.launcher.machine, "CODEX_THREAD_ID", "|".join(threads))
